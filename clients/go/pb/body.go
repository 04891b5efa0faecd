// Package pb holds the messages of turnkeeper.v1, and the ways to read a [Body].
package pb

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// NotStored is the content type that stands for the output of an effect that happened, but whose output
// could not be stored. The data says why.
const NotStored = "text/x-turnkeeper-not-stored"

// BodyMissingError says that a body was erased, could not be stored, or has not been fetched.
type BodyMissingError struct{ Why string }

func (e *BodyMissingError) Error() string { return e.Why }

// Bytes returns the data as it was sent. Unlike the Data field, it never passes off a gap as an empty body.
func (x *Body) Bytes() ([]byte, error) {
	switch data := x.GetData(); {
	case x.GetContentType() == NotStored:
		return nil, &BodyMissingError{validText(data)}
	case len(data) == 0 && x.GetErased():
		return nil, &BodyMissingError{"The body was erased."}
	case len(data) == 0 && x.GetRef() != 0 && x.GetSize() != 0:
		return nil, &BodyMissingError{fmt.Sprintf("The body of %d bytes was left out. Fetch it with GetBody.", x.Size)}
	default:
		return data, nil
	}
}

// Text returns the data as valid UTF-8.
func (x *Body) Text() (string, error) {
	data, err := x.Bytes()
	return validText(data), err
}

// Decode unmarshals the data as JSON.
func (x *Body) Decode(into any) error {
	data, err := x.Bytes()
	if err != nil {
		return err
	}
	return json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), into)
}

// Describe returns the text or, in brackets, why there is none.
func (x *Body) Describe() string {
	text, err := x.Text()
	if err != nil {
		return "(" + err.Error() + ")"
	}
	return text
}

// validText replaces bad bytes as Python and JavaScript do, which strings.ToValidUTF8 does not.
func validText(data []byte) string {
	if !utf8.Valid(data) {
		data, _ = unicode.UTF8.NewDecoder().Bytes(data)
	}
	return string(data)
}
