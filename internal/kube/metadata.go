package kube

// The marks that the runner sets on a job's pod beside those of its plan.
const (
	// AnnotationRecord names the job's record.
	AnnotationRecord = "runner.gitlab.com/state"
	// LabelKept is "true" on a failed job's pod that is kept until its activeDeadlineSeconds.
	LabelKept = "runner.gitlab.com/kept"
)
