package requests

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"agent-supervisor/audit"
)

func TestAWaitEndsAndItsRequestStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBoard(func(audit.Event) {})
		began := time.Now()
		b.Wait(t.Context(), audit.Want{Host: "a.invalid"}, func() {})
		if list := b.List(); time.Since(began) != Patience || len(list) != 1 || list[0].Waiting != 0 {
			t.Errorf("after %v: %+v", time.Since(began), list)
		}
	})
}

func TestAFloodIsFoldedAndPushesOutNothingThatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBoard(func(audit.Event) {})
		waiting, began := audit.Want{Host: "a.invalid"}, time.Now()
		for range 3 {
			go b.Wait(t.Context(), waiting, func() {})
		}
		synctest.Wait()
		for i := range 1000 {
			b.Post(audit.Want{Mount: fmt.Sprint("/", i)}, "")
			b.Post(waiting, fmt.Sprint("reason ", i))
		}
		if list := b.List(); len(list) != MaxOpen || list[0].Count != 1003 || list[0].Waiting != 3 || list[0].Reason != "reason 0" {
			t.Errorf("%d requests, of which the first is %+v", len(list), list[0])
		}
		b.Refuse(waiting)
		b.Wait(t.Context(), waiting, func() { t.Error("a refused request was listed again") })
		if time.Since(began) != 0 {
			t.Error("a refused request waited")
		}
	})
}

func TestOnlyAUnitThatKnowsOfARefusalInsists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log []string
		b := NewBoard(func(e audit.Event) { log = append(log, fmt.Sprint(e.Request.Host, " ", e.Request.Answer)) })
		for _, host := range []string{"tries", "told"} {
			b.Post(audit.Want{Host: host}, "")
			b.Refuse(audit.Want{Host: host})
		}
		b.Refuse(audit.Want{Host: "revoked"})
		time.Sleep(time.Hour)
		b.Post(audit.Want{Host: "told"}, "")
		got := []bool{b.Insists("told"), b.Insists("tries"), b.Insists("tries"), b.Insists("revoked")}
		time.Sleep(retrying)
		got = append(got, b.Insists("tries"), b.Insists("revoked"))
		if want := "[true false false false true false] [tries  tries refused told  told refused]"; fmt.Sprint(got, log) != want {
			t.Errorf("got %v %v, want %s", got, log, want)
		}
	})
}
