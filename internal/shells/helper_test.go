package shells

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The flags that the official helper takes, at the oldest and the newest release that scripts drive.
const (
	flagsOf16 = "url id path exclude untracked name expire-in artifact-format artifact-type file header gocloud-url " +
		"max-uploaded-archive-size generate-artifacts-metadata runner-id repo-url repo-digest job-name executor-name " +
		"runner-name metadata-parameter started-at ended-at timeout help"
	flagsOf19 = flagsOf16 + " response-header-timeout schema-version alternate-file check-url head-url alternate-url " +
		"alternate-head-url port"
)

// installHelper stands in for a helper that knows flags. It dies of any other, as the real one does,
// and fails a call that has the word "miss" in it. The function that it returns lists the calls since
// the last look: each is the value of variable, then the arguments.
func (p *pod) installHelper(flags, variable string) func() []string {
	record := filepath.Join(p.root, "calls")
	p.install(helperProgram, `
for word; do
	flag=${word%%=*}
	case $word in --*) case " `+flags+` " in *" ${flag#--} "*) ;; *) echo "unknown flag $word"; exit 1 ;; esac ;; esac
done
[ "$word" != --help ] || exit 0
IFS='|'
printf '%s\n' "$`+variable+`|$*" >>`+quote(record)+`
case $* in *miss*) exit 3 ;; esac`)
	return func() []string {
		content, err := os.ReadFile(record)
		if os.IsNotExist(err) {
			return nil
		}
		require.NoError(p, err)
		require.NoError(p, os.Remove(record))
		return printed(strings.ReplaceAll(string(content), p.runner.CacheDir+"/"+project, "CACHE"))
	}
}

func TestHealthCheck(t *testing.T) {
	assert.Empty(t, HealthCheck(nil))
	inEveryShell(t, func(p *pod) {
		p.env = append(p.env, "KUBERNETES_PORT_443_TCP_PORT=443")
		for flags, want := range map[string][]string{
			flagsOf19: {"443|health-check|--port|80|--port|5432"},
			flagsOf16: {"80|health-check", "5432|health-check"},
		} {
			calls := p.installHelper(flags, "SERVICE_TCP_PORT$KUBERNETES_PORT_443_TCP_PORT")
			output, code := finish(p.T, p.command(HealthCheck([]int{80, 5432})))
			assert.Zero(p, code, output)
			assert.Equal(p, want, calls())
		}
	})
}
