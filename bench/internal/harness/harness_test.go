package harness

import (
	"errors"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestRoundsAreInterleavedAndSummarised(t *testing.T) {
	var order string
	scripted := func(name string, values ...float64) Contender {
		return Contender{name, func(testserver.T) Round {
			return func(time.Duration) Result {
				v := values[0]
				order, values = order+name, values[1:]
				return Result{Value: v}.WithSum("stale", 1)
			}
		}}
	}
	failing := Contender{"a", func(t testserver.T) Round {
		Drive(t, 2, time.Hour, func(_, _ int) error { return errors.New("broken") })
		return nil
	}}
	var out strings.Builder
	s := settings{run: regexp.MustCompile(""), only: regexp.MustCompile("[ab]"), round: time.Second, rounds: 3}
	err := s.runAll(&out, []Workload{
		{Name: "bad", Contenders: []Contender{failing}},
		{Name: "good", Contenders: []Contender{scripted("a", 9, 1000, 9000, 3000), scripted("b", 9, 1500, 1500, 2), scripted("c")}},
	})
	if err == nil || !strings.Contains(err.Error(), "bad: a: broken") {
		t.Errorf("error %v", err)
	}
	want := "| a | 3,000 | 1,000 to 9,000 |  | 3 |\n| b | 1,500 | 2 to 1,500 | 2.00x | 3 |\n"
	if order != "ababbaab" || !strings.HasSuffix(out.String(), want) {
		t.Errorf("order %s, output:\n%s", order, &out)
	}
}

func TestEachVisitsEveryNumberOnce(t *testing.T) {
	var sum atomic.Int64
	if m := Each(t, 8, 100, func(i int) error { sum.Add(int64(i)); return nil }); m.Ops != 100 || sum.Load() != 4950 {
		t.Errorf("%d calls, sum %d", m.Ops, sum.Load())
	}
}
