package gitserver

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// SSH serves the same repositories over SSH, to one key.
type SSH struct {
	// URL is the address below which the repositories are.
	URL string
	// Identity and KnownHosts are what a client needs.
	Identity, KnownHosts string
	connections          atomic.Int64
}

// Connections counts those so far, whether or not the client has logged in.
func (s *SSH) Connections() int { return int(s.connections.Load()) }

// SSH starts a server on another port.
func (s *Server) SSH() *SSH {
	s.t.Helper()
	host, _ := s.key()
	user, identity := s.key()
	config := &ssh.ServerConfig{PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(key.Marshal(), user.PublicKey().Marshal()) {
			return nil, errors.New("the key is unknown")
		}
		return nil, nil
	}}
	config.AddHostKey(host)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = listener.Close() })
	address := listener.Addr().String()
	server := &SSH{URL: "ssh://git@" + address, Identity: identity, KnownHosts: knownhosts.Line([]string{address}, host.PublicKey())}
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			server.connections.Add(1)
			go s.serveSSH(connection, config)
		}
	}()
	return server
}

func (s *Server) key() (_ ssh.Signer, encoded string) {
	s.t.Helper()
	_, key, errKey := ed25519.GenerateKey(nil)
	signer, errSigner := ssh.NewSignerFromKey(key)
	block, errBlock := ssh.MarshalPrivateKey(key, "")
	if err := errors.Join(errKey, errSigner, errBlock); err != nil {
		s.t.Fatal(err)
	}
	return signer, string(pem.EncodeToMemory(block))
}

// serveSSH leaves it to the client to report a failure.
func (s *Server) serveSSH(connection net.Conn, config *ssh.ServerConfig) {
	defer func() { _ = connection.Close() }()
	_, channels, requests, err := ssh.NewServerConn(connection, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for offered := range channels {
		channel, requests, err := offered.Accept()
		if err != nil {
			return
		}
		for request := range requests {
			var run struct{ Command string }
			isCommand := request.Type == "exec" && ssh.Unmarshal(request.Payload, &run) == nil
			if _ = request.Reply(isCommand, nil); isCommand {
				s.uploadPack(channel, strings.Trim(strings.TrimPrefix(run.Command, "git-upload-pack "), "'"))
			}
		}
	}
}

func (s *Server) uploadPack(channel ssh.Channel, name string) {
	defer func() { _ = channel.Close() }()
	command := exec.Command("git", "upload-pack", filepath.Join(s.root, filepath.Clean("/"+name)))
	command.Stdout, command.Stderr, command.Env = channel, channel.Stderr(), append([]string{"PATH=" + os.Getenv("PATH")}, environment...)
	// With the channel as its input, the command would not end before the client has.
	input, err := command.StdinPipe()
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(input, channel)
		_ = input.Close()
	}()
	if command.Run() == nil {
		_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{}))
	}
}
