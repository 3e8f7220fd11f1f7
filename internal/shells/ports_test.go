package shells

import (
	"bufio"
	"net"
	"os/exec"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gitlabrunner/gitlab-runner/internal/services"
)

func TestWaitForPorts(t *testing.T) {
	assert.Empty(t, WaitForPorts(nil))
	listen := func(port int) (net.Listener, int) {
		listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		return listener, listener.Addr().(*net.TCPAddr).Port
	}
	_, open := listen(0)
	listener, late := listen(0)
	require.NoError(t, listener.Close())

	bash := exec.CommandContext(t.Context(), "bash", "-c", WaitForPorts([]services.Check{
		{Container: "docker", AnyOf: []int{late, open}}, {Container: "db", AnyOf: []int{late}},
	}))
	output, err := bash.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, bash.Start())
	lines := bufio.NewScanner(output)
	require.True(t, lines.Scan())
	require.True(t, lines.Scan(), "one open port does not pass the first check")
	assert.Equal(t, `Waiting for service "db" to listen on port `+strconv.Itoa(late)+"...", lines.Text())

	listener, _ = listen(late)
	connection, err := listener.Accept()
	require.NoError(t, err)
	require.NoError(t, connection.Close())
	require.NoError(t, bash.Wait())
}

func TestAServerOnLocalhostAloneDoesNotPassACheckOfAllAddresses(t *testing.T) {
	first, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer first.Close()
	port := first.Addr().(*net.TCPAddr).Port
	// The wait ends with status 9 where it would try again.
	script := "sleep() { exit 9; }\n" + WaitForPorts([]services.Check{{Container: "db", AnyOf: []int{port}, AllAddresses: true}})
	require.EqualError(t, exec.CommandContext(t.Context(), "bash", "-c", script).Run(), "exit status 9")

	second, err := net.Listen("tcp", "127.0.0.2:"+strconv.Itoa(port))
	require.NoError(t, err)
	defer second.Close()
	require.NoError(t, exec.CommandContext(t.Context(), "bash", "-c", script).Run())
}
