package turnkeeper

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"turnkeeper.invalid/turnkeeper/pb"
)

const maxBodyBytes = 1 << 20

// encode stores a string as text, bytes as they are, nil as nothing, and any other value as JSON.
func encode(content any) (body *pb.Body, err error) {
	body = &pb.Body{}
	switch content := content.(type) {
	case nil:
	case string:
		body.Data = []byte(content)
	case []byte:
		body.Data, body.ContentType = content, "application/octet-stream"
	case *pb.Body:
		body.ContentType = content.GetContentType()
		body.Data, err = content.Bytes()
	default:
		body.ContentType = "application/json"
		body.Data, err = marshal(content)
	}
	if err == nil && len(body.Data) > maxBodyBytes {
		err = refuse(pb.Reason_REASON_TOO_LARGE,
			"The body has %d bytes, and the limit is %d (1 MiB). Store it elsewhere and pass its address.",
			len(body.Data), maxBodyBytes)
	}
	return body, err
}

// marshal is json.Marshal without the escapes for HTML, which a model would have to read.
func marshal(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}

// encodeError cannot fail, since nothing would be left to report that with.
func encodeError(err error) *pb.Body {
	text := fmt.Sprint(err)
	return &pb.Body{Data: []byte(text[:min(len(text), maxBodyBytes)])}
}

// encodeOutput never lets an output that cannot be stored hide that its effect happened.
func encodeOutput(output any) *pb.Body {
	if err, ok := output.(error); ok {
		return encodeError(err)
	}
	body, err := encode(output)
	if err != nil {
		body = encodeError(fmt.Errorf("The effect's output could not be stored: %w", err))
		body.ContentType = pb.NotStored
	}
	return body
}

// cleanText makes text fit for a string field of a message.
func cleanText(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

// fetchBodies fills in the bodies that the server left out of a message.
func (l *line) fetchBodies(ctx context.Context, message proto.Message) error {
	for _, body := range leftOut(message.ProtoReflect(), nil) {
		var fetched pb.GetBodyResponse
		err := l.call(ctx, &pb.GetBodyRequest{Ref: body.Ref}, &fetched)
		if errors.Is(err, ErrForbidden) {
			return nil // A reader's key gets all else, and the body's methods say what is missing.
		} else if err != nil {
			return err
		}
		proto.Reset(body)
		proto.Merge(body, fetched.Body)
	}
	return nil
}

func leftOut(message protoreflect.Message, found []*pb.Body) []*pb.Body {
	if body, ok := message.Interface().(*pb.Body); ok {
		if body.GetRef() != 0 && len(body.Data) == 0 && !body.Erased {
			found = append(found, body)
		}
		return found
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				found = leftOut(value.List().Get(i).Message(), found)
			}
		default:
			found = leftOut(value.Message(), found)
		}
		return true
	})
	return found
}
