package terminal

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gitlabrunner/gitlab-runner/internal/shells"
)

func TestNothingPassesUntilThePodIsVerified(t *testing.T) {
	for name, c := range map[string]struct {
		fault        error
		typed, shown string
	}{
		"the job's pod": {nil, "typed", "$ \x1e"},
		"another pod":   {errors.New("another pod"), "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, stop := context.WithCancelCause(t.Context())
			defer stop(nil)
			var shown strings.Builder
			g := &gate{ctx: ctx, stop: stop, verify: func() error { return c.fault }, opened: make(chan struct{}), in: strings.NewReader("typed"), out: &shown}
			typed := make(chan []byte)
			go func() {
				text, _ := io.ReadAll(g)
				typed <- text
			}()
			for _, text := range []string{shells.TerminalGreeting + "$ ", "\x1e"} {
				_, err := io.WriteString(g, text)
				assert.Equal(t, c.fault, err)
			}
			assert.Equal(t, c.typed, string(<-typed))
			assert.Equal(t, c.shown, shown.String())
		})
	}
}
