package health

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func listen(t *testing.T) (net.Listener, int) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener, int(netip.MustParseAddrPort(listener.Addr().String()).Port())
}

func TestWaitsForEveryPort(t *testing.T) {
	_, first := listen(t)
	service, second := listen(t)
	var log strings.Builder
	require.NoError(t, Wait(t.Context(), []int{first, second}, &log))
	assert.Equal(t, 2, strings.Count(log.String(), "dial succeeded"))

	service.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 3*pollInterval)
	defer cancel()
	assert.ErrorIs(t, Wait(ctx, []int{first, second}, io.Discard), context.DeadlineExceeded)
}

func TestRefusesWhatIsNoPort(t *testing.T) {
	assert.ErrorContains(t, Wait(t.Context(), nil, io.Discard), "--port")
	assert.ErrorContains(t, Wait(t.Context(), []int{70000}, io.Discard), "70000")
}
