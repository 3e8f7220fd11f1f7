package shells

// prepare says where the job runs, and clears what a job before it may have left on a lasting volume.
func (s *script) prepare() {
	s.begin()
	via := ""
	if s.Hostname != "" {
		via = " via " + s.Hostname
	}
	s.code("read -r _runner_host 2>/dev/null </proc/sys/kernel/hostname || _runner_host=$(hostname)")
	s.line(`printf 'Running on %s%s...\n' "$_runner_host" {}`, via)
	for _, variable := range s.Job.Env {
		if !isName(variable.Key) {
			s.warnf("The variable %q is not exported: a shell takes only letters, digits and _ in a name, "+
				"and no digit first.", variable.Key)
		}
	}

	s.line("if [ -d {} ]; then", s.Job.TempDir())
	s.remove(runnerFiles(s.Job)...)
	s.code("else")
	s.run("mkdir", "-p", s.Job.TempDir())
	s.code("fi")
	s.line(": >{}", envFile(s.Job))
}
