package manager

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// catalogue is a Registerer that notes each metric's labels by its name, also of one that has no series yet.
type catalogue struct {
	prometheus.Registerer
	labels map[string]string
}

var description = regexp.MustCompile(`fqName: "(\w+)".*variableLabels: \{(.*)\}\}`)

func (c catalogue) MustRegister(collectors ...prometheus.Collector) {
	descs := make(chan *prometheus.Desc, 100)
	for _, collector := range collectors {
		collector.Describe(descs)
	}
	close(descs)
	for desc := range descs {
		parts := description.FindStringSubmatch(desc.String())
		c.labels[parts[1]] = parts[2]
	}
}

func TestTheMetricsPageListsExactlyWhatIsRegistered(t *testing.T) {
	registered := catalogue{labels: map[string]string{}}
	assemble(Process{Log: logrus.New()}, registered)

	page, err := os.ReadFile("../../docs/reference/metrics.md")
	require.NoError(t, err)
	documented := map[string]string{}
	spelling := strings.NewReplacer("`", "", " ", "", "R", "runner,runner_name,system_id")
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\| (?:counter|gauge|histogram) \\|([^|]*)\\|").FindAllStringSubmatch(string(page), -1) {
		documented[row[1]] = spelling.Replace(row[2])
	}
	assert.Equal(t, registered.labels, documented)
}
