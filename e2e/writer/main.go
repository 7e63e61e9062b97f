// Command writer is the tests' workload. It appends the body of each POST as a line to records.log
// in every directory given as an argument, and answers only once that is on disk. GET /ready is its
// readiness probe.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

func main() {
	addr := flag.String("addr", ":8080", "address to listen on")
	linger := flag.Duration("linger", 0, "how long to keep serving after SIGTERM")
	busy := flag.String("rewrite", "", "an existing file, parts of which are rewritten constantly")
	hold := flag.String("hold", "", "a file: while it exists, serving neither begins nor ends")
	flag.Parse()
	if *busy != "" {
		go func() { log.Fatal(rewrite(*busy)) }()
	}
	if err := serve(*addr, *linger, *hold, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func serve(addr string, linger time.Duration, hold string, dirs []string) error {
	awaitRemoval(hold)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	var logs journal
	for _, dir := range dirs {
		f, err := os.OpenFile(filepath.Join(dir, "records.log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o664)
		if err != nil {
			return err
		}
		logs = append(logs, f)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		if err := logs.add(http.MaxBytesReader(w, r.Body, 1<<20)); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})

	server := &http.Server{Addr: addr, Handler: mux, ReadTimeout: 2 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		time.Sleep(linger)
		awaitRemoval(hold)
		return server.Shutdown(context.Background())
	}
}

func awaitRemoval(path string) {
	for ; ; time.Sleep(50 * time.Millisecond) {
		if _, err := os.Stat(path); err != nil {
			return
		}
	}
}

type journal []*os.File

func (j journal) add(body io.Reader) error {
	record, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	record = append(record, '\n')
	for _, f := range j {
		_, err := f.Write(record)
		if err = errors.Join(err, f.Sync()); err != nil {
			return err
		}
	}
	return nil
}
