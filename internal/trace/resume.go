package trace

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"

	"github.com/gitlabrunner/gitlab-runner/internal/network"
)

// Resume goes on from a predecessor's marks, and returns how much of the job GitLab's log holds. It
// waits for GitLab for as long as ctx lasts.
//
// A patch from the predecessor may still be on its way. So the text that the trace has so far, which
// must not be empty, is sent first. Once GitLab has taken it, the late patch has the wrong offset. No patch
// follows the line with the job's result, so a log that has that line is left as it is.
func (u *Uploader) Resume(ctx context.Context, marks []Mark) (Cursor, error) {
	var unanswered []Mark
	err := u.retry(ctx, math.MaxInt64, func() error {
		size, err := u.length(ctx)
		if err != nil {
			return err
		}
		if last := len(unanswered) - 1; last >= 0 && unanswered[last].Size == size {
			u.confirmed = unanswered[last]
			return nil
		}
		known := slices.Concat(marks, unanswered)
		start := markAt(known, size)
		if start.Cursor.Ended {
			u.trace.endAt(start)
			u.confirmed = start
			return nil
		}
		end, text, err := u.trace.continueFrom(start, known)
		if err != nil {
			return err
		}
		if err := u.opts.Checkpoint(ctx, append(known, end)); err != nil {
			return fmt.Errorf("%w: %w", errNoCheckpoint, err)
		}
		reply, err := u.send(ctx, size, text)
		switch {
		case err == nil && reply.Status == http.StatusAccepted:
			u.confirmed = end
			return nil
		case err == nil && reply.Status == http.StatusRequestedRangeNotSatisfiable:
			return errors.New("the log has grown since its length was read")
		case !slices.Contains(unanswered, end):
			unanswered = append(unanswered, end)
		}
		return errors.Join(err, &network.StatusError{Status: reply.Status})
	})
	if err != nil {
		return Cursor{}, fmt.Errorf("taking up the job's log in GitLab: %w", err)
	}
	u.sent = u.confirmed.Size
	// The predecessor's unsent mark is dropped, so that it cannot be taken for a later length.
	_ = u.opts.Checkpoint(ctx, []Mark{u.confirmed})
	return u.confirmed.Cursor, nil
}

// length asks with an empty patch at 0, which changes nothing. One at a huge offset would have GitLab
// fail the job for its log's size.
func (u *Uploader) length(ctx context.Context) (int64, error) {
	reply, err := u.send(ctx, 0, nil)
	switch {
	case err != nil:
		return 0, err
	case reply.Status == http.StatusAccepted:
		return max(0, reply.TraceSize), nil
	case reply.Status == http.StatusRequestedRangeNotSatisfiable && reply.TraceSize >= 0:
		return reply.TraceSize, nil
	}
	return 0, &network.StatusError{Status: reply.Status}
}

// markAt returns the state of a log of which GitLab holds size bytes. Every length that moved the cursor
// has its mark, so any other is the latest mark that fits, followed only by the runner's own remarks.
func markAt(marks []Mark, size int64) Mark {
	var found Mark
	for _, mark := range marks {
		if mark.Size == size || mark.Size < size && found.Size != size {
			found = mark
		}
	}
	found.NoCRC = found.NoCRC || found.Size != size
	found.Size = size
	return found
}
