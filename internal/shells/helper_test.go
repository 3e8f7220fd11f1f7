package shells

import (
	"os"
	"path/filepath"
	"strings"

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
