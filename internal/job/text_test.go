package job

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRunningOnNamesThePodAndTheManager(t *testing.T) {
	assert.Equal(t, "Running on pod via manager-$0...\n", runningOn("pod", "manager-$0"))
	assert.Equal(t, "Running on pod...\n", runningOn("pod", ""))
}
