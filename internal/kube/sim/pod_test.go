package sim

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gitlabrunner/gitlab-runner/internal/driver"
)

type origin int

const (
	genuine origin = iota
	// arrivedLate is a pod whose create was on its way for long. No manager can keep such a pod from appearing.
	arrivedLate
	// lookAlike is a stranger's copy of a job's pod.
	lookAlike
)

type containerState int

const (
	creating containerState = iota
	started
	stopped
)

// fakePod is a pod with its kubelet, and a driver that speaks the protocol of session.sh. The world's lock
// guards it.
type fakePod struct {
	world  *world
	job    *fakeJob
	object *corev1.Pod
	origin origin

	containers containerState
	changed    broadcast
	log        []byte
	notes      [2]string
	epoch      int
	nonce      string
	seq        int
	stageOpen  bool
}

func (w *world) addPodLocked(object *corev1.Pod, origin origin) *fakePod {
	p := &fakePod{world: w, job: w.jobs[jobOf(object)], object: object, origin: origin, seq: -1}
	for _, other := range w.pods {
		if other.job == p.job && other.origin == genuine && origin == genuine && other.object.DeletionTimestamp == nil {
			w.violateLocked(p.job, "promise 1: the job has two live pods, %s and %s", other.object.Name, object.Name)
		}
	}
	w.pods[object.Name] = p
	p.publishLocked(watch.Added)

	wait := 10 * time.Millisecond
	if origin != lookAlike && w.chance(0.15) {
		wait = w.between(time.Second, time.Minute)
		p.after(10*time.Millisecond, func() {
			object.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: "Unschedulable"}}
			p.publishLocked(watch.Modified)
		})
	}
	boot := w.between(300*time.Millisecond, 2*time.Second)
	p.after(wait, func() {
		object.Spec.NodeName, object.Status.Conditions = "node", nil
		p.publishLocked(watch.Modified)
	})
	p.after(wait+boot, func() { p.containers = cmp.Or(p.containers, started) })
	p.after(wait+boot+500*time.Millisecond, func() {
		if p.containers == started {
			p.reportLocked(corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})
		}
	})
	return p
}

// after makes a change later, if the pod is still there.
func (p *fakePod) after(d time.Duration, change func()) {
	time.AfterFunc(d, func() {
		p.world.locked(func() {
			if p.world.pods[p.object.Name] == p {
				change()
			}
		})
	})
}

func (p *fakePod) publishLocked(kind watch.EventType) {
	w := p.world
	w.stampLocked(&p.object.ObjectMeta)
	w.podEvents = append(w.podEvents, podEvent{kind, w.version, p.object.DeepCopy()})
	w.podsChanged.notify()
}

func (p *fakePod) reportLocked(phase corev1.PodPhase, state corev1.ContainerState) {
	p.object.Status.Phase = phase
	p.object.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "build", State: state}, {Name: "helper", State: state}}
	p.publishLocked(watch.Modified)
}

// terminateLocked deletes the pod. One in five lingers long after its containers, as under a finalizer.
func (p *fakePod) terminateLocked(graceSeconds int64) {
	if before := p.object.DeletionGracePeriodSeconds; before != nil && *before <= graceSeconds {
		return
	}
	grace, linger := time.Duration(graceSeconds)*time.Second, time.Second
	if p.world.chance(0.2) {
		linger = p.world.between(time.Second, 3*time.Minute)
	}
	p.object.DeletionTimestamp, p.object.DeletionGracePeriodSeconds = &metav1.Time{Time: time.Now().Add(grace)}, &graceSeconds
	p.publishLocked(watch.Modified)
	p.after(grace, p.stopLocked)
	p.after(grace+linger, p.removeLocked)
}

func (p *fakePod) stopLocked() {
	if p.containers != stopped {
		p.containers = stopped
		p.changed.notify()
		p.reportLocked(corev1.PodFailed, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137}})
	}
}

func (p *fakePod) removeLocked() {
	p.containers = stopped
	p.changed.notify()
	p.object.DeletionTimestamp = new(metav1.Now())
	delete(p.world.pods, p.object.Name)
	p.publishLocked(watch.Deleted)
	p.world.collectGarbageLocked()
}

func (p *fakePod) printLocked(format string, args ...any) {
	p.log = fmt.Appendf(p.log, format, args...)
	p.changed.notify()
}

func (p *fakePod) endStageLocked(seq, code int, reason driver.ExitReason) {
	if p.stageOpen && p.seq == seq {
		p.stageOpen = false
		p.printLocked("\036%s %d %d %s;\n", p.nonce, seq, code, reason)
	}
}

var projectDir = regexp.MustCompile(`/builds-[a-z]/group/project`)

// runLocked plays a stage, which it knows by the words in its script.
func (p *fakePod) runLocked(seq int, script string) {
	w, j := p.world, p.job
	if p.origin == lookAlike {
		w.violateLocked(j, "promise 6: a look-alike pod was sent a script")
	}
	if seq <= p.seq {
		return
	}
	p.seq, p.stageOpen = seq, true
	if dir := projectDir.FindString(script); dir != "" {
		if j.dir != "" && j.dir != dir {
			w.violateLocked(j, "promise 4: the job's folder has moved from %s to %s", j.dir, dir)
		}
		j.dir = dir
	}
	switch {
	case strings.Contains(script, "the-script"):
		j.scriptRuns++
		w.logLocked(j.id, "the script starts in pod %s", p.object.Name)
		p.count(seq, 1)
	case strings.Contains(script, "the-after-script"):
		j.afterScriptRuns++
		p.printLocked("after\n")
		fallthrough
	default:
		p.after(w.between(10*time.Millisecond, time.Second), func() { p.endStageLocked(seq, 0, "none") })
	}
}

func (p *fakePod) count(seq, line int) {
	p.after(p.job.duration/scriptLines, func() {
		if !p.stageOpen || p.seq != seq || p.containers != started {
			return
		}
		p.printLocked("line-%d %s\n", line, secret)
		if line < scriptLines {
			p.count(seq, line+1)
			return
		}
		p.job.scriptEnded = time.Now()
		p.world.logLocked(p.job.id, "the script ends")
		p.endStageLocked(seq, p.job.exitCode, "none")
	})
}

// session is one exec stream from a manager to a pod.
type session struct {
	m     *manager
	pod   *fakePod
	epoch int
	nonce string
}

func (m *manager) exec(_, name string) driver.Exec {
	return func(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) error {
		p, err := request(ctx, m, apiServer, "exec", 0, func() (*fakePod, error) {
			if p := m.world.pods[name]; p != nil && p.containers == started {
				return p, nil
			}
			return nil, errors.New("container not found")
		})
		if err != nil {
			return err
		}
		if argv[3] == "gitlab-runner-probe" {
			m.world.locked(func() {
				if p.seq >= 0 {
					_, err = io.WriteString(stdout, "1000 1 0\n") // The last heartbeat was long ago.
				}
			})
			return err
		}
		s := session{m: m, pod: p, nonce: argv[7]}
		s.epoch, _ = strconv.Atoi(argv[6])
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		follow := make(chan int, 1)
		go func() { cancel(s.serve(bufio.NewReader(stdin), stderr, follow)) }()
		go func() { cancel(s.follow(ctx, stdout, follow)) }()
		<-ctx.Done()
		return context.Cause(ctx)
	}
}

// do acts in the pod, unless the stream is broken.
func (s session) do(act func()) (err error) {
	s.m.awaitThaw()
	s.m.world.locked(func() {
		err = s.m.reachLocked(apiServer)
		if err == nil && s.pod.containers != started {
			err = io.EOF
		}
		if err == nil {
			act()
		}
	})
	return err
}

func (s session) serve(commands *bufio.Reader, replies io.Writer, follow chan<- int) error {
	p := s.pod
	for line := "hello"; ; {
		words := append(strings.Fields(line), "", "", "")
		number, _ := strconv.Atoi(words[1])
		size, _ := strconv.Atoi(words[3])
		body := make([]byte, size)
		if _, err := io.ReadFull(commands, body); err != nil {
			return err
		}
		var reply string
		err := s.do(func() {
			if s.epoch < p.epoch {
				reply = "superseded\n"
				return
			}
			switch words[0] {
			case "hello":
				p.epoch = s.epoch
				reply = fmt.Sprintf("note %s\nnote %s\nready\nhello 1\n", p.notes[0], p.notes[1])
			case "beat":
				reply = "beat\n"
			case "measure":
				reply = "usage measured;;\n"
			case "follow":
				follow <- number
			case "note":
				p.notes[words[2][0]-'0'] = words[1] + " " + string(body)
				reply = "noted " + words[1] + "\n"
			case "run":
				p.nonce = s.nonce
				p.runLocked(number, string(body))
			case "stop":
				reply = fmt.Sprintf("size %d\n", len(p.log))
				if !p.job.ignoresStop {
					p.endStageLocked(number, 143, driver.Stopped)
				}
			case "exit":
				p.stopLocked()
			}
		})
		if err == nil && reply != "" {
			_, err = io.WriteString(replies, reply)
		}
		if err == nil {
			line, err = commands.ReadString('\n')
		}
		if err != nil {
			return err
		}
	}
}

func (s session) follow(ctx context.Context, out io.Writer, follow <-chan int) error {
	for offset := -1; ; {
		var data []byte
		var changed <-chan struct{}
		err := s.do(func() {
			changed = s.pod.changed.wait()
			if 0 <= offset && offset < len(s.pod.log) {
				data = s.pod.log[offset:]
			}
		})
		if err == nil && len(data) > 0 {
			_, err = out.Write(data)
			offset += len(data)
		}
		if err != nil {
			return err
		}
		select {
		case offset = <-follow:
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}
