package shells

// prepare clears what a job before this one may have left on a lasting volume.
func (s *script) prepare() {
	if s.Scratch {
		return
	}
	s.begin()
	s.line("if [ -d {} ]; then", s.Job.TempDir())
	s.remove(runnerFiles(s.Job)...)
	s.code("fi")
}
