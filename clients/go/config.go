package turnkeeper

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"turnkeeper.invalid/turnkeeper/pb"
)

// Config says which servers to call, and as whom. An empty field defaults to a variable: TLSCA to
// TURNKEEPER_TLS_CA.
type Config struct {
	// Address is HOST:PORT, or several with commas between them. Default 127.0.0.1:7411.
	Address string
	// Key defaults, for a loopback address, to the local server's key file.
	Key       string
	Namespace string
	// Token makes every call as that run. NoToken ignores TURNKEEPER_TOKEN.
	Token   string
	NoToken bool
	// TLSCA, TLSCert and TLSKey are the paths of PEM files. The default authorities are the system's.
	TLSCA, TLSCert, TLSKey string
	// ConnectTimeout is how long a call tries to reach a server that has never been reached. Default 2 s.
	// After that, a call is retried through any outage until its context ends.
	ConnectTimeout time.Duration
}

type endpoint struct {
	addresses             []string
	key, namespace, token string
	tls                   *tls.Config // nil unless a file was named
	connectTimeout        time.Duration
}

func (c Config) resolve() (*endpoint, error) {
	e := &endpoint{key: setting("KEY", c.Key), namespace: setting("NAMESPACE", c.Namespace)}
	if !c.NoToken {
		e.token = setting("TOKEN", c.Token)
	}
	// A run's process does not borrow the authority of a key that happens to be in its environment.
	if e.token != "" && c.Key == "" {
		e.key = e.token
	}
	switch {
	case !fitsHeader(e.token):
		return nil, garbled(pb.Reason_REASON_BAD_TOKEN, "token")
	case !fitsHeader(e.key):
		return nil, garbled(pb.Reason_REASON_BAD_KEY, "key")
	case !fitsHeader(e.namespace):
		return nil, fmt.Errorf("the namespace %q is not printable ASCII", e.namespace)
	}

	listed := strings.Fields(strings.ReplaceAll(setting("ADDRESS", c.Address), ",", " "))
	if len(listed) == 0 {
		listed = []string{""}
	}
	for _, address := range listed {
		normal, err := normalAddress(address)
		if err != nil {
			return nil, err
		}
		e.addresses = append(e.addresses, normal)
	}

	seconds, err := strconv.ParseFloat(cmp.Or(setting("CONNECT_TIMEOUT", ""), "2"), 64)
	if err != nil {
		return nil, errors.New("TURNKEEPER_CONNECT_TIMEOUT must be a number of seconds")
	}
	e.connectTimeout = cmp.Or(c.ConnectTimeout, duration(seconds))
	e.tls, err = c.readTLS()
	return e, err
}

func (c Config) readTLS() (*tls.Config, error) {
	ca, cert, key := setting("TLS_CA", c.TLSCA), setting("TLS_CERT", c.TLSCert), setting("TLS_KEY", c.TLSKey)
	if (cert == "") != (key == "") {
		return nil, errors.New("set both TURNKEEPER_TLS_CERT and TURNKEEPER_TLS_KEY, or neither")
	}
	if ca == "" && cert == "" {
		return nil, nil
	}
	config := &tls.Config{}
	if ca != "" {
		pem, err := readText(ca)
		if err != nil {
			return nil, fmt.Errorf("cannot read TURNKEEPER_TLS_CA: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s (TURNKEEPER_TLS_CA) is not a PEM file of certificates", ca)
		}
	}
	if cert != "" {
		certPEM, certErr := readText(cert)
		keyPEM, keyErr := readText(key)
		pair, err := tls.X509KeyPair(certPEM, keyPEM)
		if err = cmp.Or(certErr, keyErr, err); err != nil {
			return nil, fmt.Errorf("cannot use TURNKEEPER_TLS_CERT and TURNKEEPER_TLS_KEY: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// bearer reads the key file afresh, since a client may start before its server has made the key.
func (e *endpoint) bearer(address string) (string, error) {
	if e.key != "" || !isLoopback(address) {
		return e.key, nil
	}
	content, _ := readText(filepath.Join(home(), "key")) // The server's refusal says where a key comes from.
	key := strings.TrimSpace(string(content))
	if !fitsHeader(key) {
		return "", garbled(pb.Reason_REASON_BAD_KEY, "key")
	}
	return key, nil
}

// readText reads a file without the byte order mark that some editors add.
func readText(path string) ([]byte, error) {
	content, err := os.ReadFile(expandTilde(path))
	return bytes.TrimPrefix(content, []byte("\ufeff")), err
}

func setting(name, given string) string {
	return strings.TrimSpace(cmp.Or(given, os.Getenv("TURNKEEPER_"+name)))
}

func home() string {
	shared := cmp.Or(strings.TrimSpace(os.Getenv("XDG_DATA_HOME")), "~/.local/share")
	if runtime.GOOS == "darwin" {
		shared = "~/Library/Application Support"
	}
	return cmp.Or(setting("HOME", ""), filepath.Join(shared, "turnkeeper"))
}

func expandTilde(path string) string {
	if user, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return user + path[1:]
	}
	return path
}

var addressForm = regexp.MustCompile(`^(?:(?:grpc|http)://)?(\[[0-9A-Fa-f:.]+\]|[\w.-]*)(?::(\d{1,5}))?/?$`)

func normalAddress(address string) (string, error) {
	if strings.HasPrefix(address, "unix:") {
		return address, nil
	}
	if match := addressForm.FindStringSubmatch(address); match != nil {
		host := cmp.Or(strings.ToLower(match[1]), "127.0.0.1")
		port, _ := strconv.Atoi(cmp.Or(match[2], "7411"))
		if port > 0 && port < 1<<16 && strings.Trim(host, "0123456789") != "" {
			return fmt.Sprintf("%s:%d", host, port), nil
		}
	}
	return "", fmt.Errorf("the address %q is not HOST:PORT, such as 127.0.0.1:7411", address)
}

func isLoopback(address string) bool {
	if strings.HasPrefix(address, "unix:") || strings.HasPrefix(address, "localhost:") {
		return true
	}
	parsed, err := netip.ParseAddrPort(address)
	return err == nil && parsed.Addr().IsLoopback()
}

func fitsHeader(text string) bool {
	return len(text) < 4096 && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

func garbled(reason pb.Reason, noun string) error {
	return refuse(reason, "The %[1]s is empty or garbled. Pass it exactly as it was given out.", noun)
}

func duration(seconds float64) time.Duration {
	return time.Duration(min(seconds, 1e9) * float64(time.Second))
}
