package poolview

import (
	"fmt"
	"math"
	"strings"

	"github.com/gitlabrunner/gitlab-runner/internal/replay"
)

const (
	plotWidth = 60
	// rowPercent is the share of warm starts that one row of the plot covers.
	rowPercent = 10
)

// plot draws each result's letter by its idle hours and its share of warm starts. The best are at the upper left.
func plot(results []replay.Result) string {
	most := 0.0
	for _, result := range results {
		most = max(most, result.Score.IdleHours)
	}
	rows := make([][]rune, 100/rowPercent+1)
	for i := range rows {
		rows[i] = []rune(strings.Repeat(" ", plotWidth+len(results)))
	}
	for i, result := range results {
		row := rows[int(math.Round(result.Score.WarmPercent()/rowPercent))]
		column := 0
		if most > 0 {
			column = int(math.Round(result.Score.IdleHours / most * (plotWidth - 1)))
		}
		// A letter whose place is taken moves to the right.
		for row[column] != ' ' {
			column++
		}
		row[column] = label(i)
	}

	text := "Warm\n"
	for i := len(rows) - 1; i >= 0; i-- {
		text += fmt.Sprintf("%3d%% |%s\n", i*rowPercent, strings.TrimRight(string(rows[i]), " "))
	}
	return text + fmt.Sprintf("     +%s\n      0%*s\n", strings.Repeat("-", plotWidth), plotWidth-1, amount(most)+" idle pod-hours")
}
