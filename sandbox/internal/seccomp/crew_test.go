package seccomp

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// office is an employer whose workers have no threads.
type office struct{ hired int }

func (o *office) hire(*member) { o.hired++ }
func (*office) handOver(bool)  {}

func crewOn(processors, limit int) (*crew, *office) {
	var cpus unix.CPUSet
	for i := range processors {
		cpus.Set(3 * i)
	}
	o := &office{}
	return newCrew(&cpus, limit, o), o
}

// ticks has these threads call the first worker in each of some ticks.
func (c *crew) ticks(n int, threads ...int) {
	for range n {
		for _, thread := range threads {
			c.posts[0].begin(thread)
			c.posts[0].end()
		}
		c.review()
	}
}

// String gives the number of processors at each post.
func (c *crew) String() string {
	var posts []string
	for _, m := range c.posts {
		posts = append(posts, fmt.Sprint(m.post.Load().Count()))
	}
	return fmt.Sprintf("%s, hands over: %t", strings.Join(posts, "+"), c.handsOver)
}

func TestTheCrewFollowsTheCallers(t *testing.T) {
	for _, row := range []struct {
		processors   int
		lone, shared string
	}{{2, "2", "1+1"}, {3, "3", "1+1+1"}, {16, "16", "4+4+4+4"}, {10, "10", "3+2+3+2"}} {
		c, _ := crewOn(row.processors, 64)
		want := func(when, posts string, handsOver bool) {
			t.Helper()
			if want := fmt.Sprintf("%s, hands over: %t", posts, handsOver); c.String() != want {
				t.Errorf("%s: got %s, want %s", when, c, want)
			}
		}
		want("at first", row.lone, true)
		c.ticks(1, 7, 8)
		want("a build", row.shared, false)
		many := make([]int, dense)
		for i := range many {
			many[i] = 7 + i%2
		}
		c.ticks(denseTicks-1, many...)
		want("a burst", row.shared, false)
		c.ticks(2*loneTicks, many...)
		want("a search", row.shared, true)
		c.ticks(loneTicks+maxPosts, 7)
		want("one thread", row.lone, true)
		c.ticks(1, 8)
		want("another", row.shared, false)
	}
}

func TestAWorkerThatIsHeldUpIsReplacedUpToTheLimit(t *testing.T) {
	const limit = 5
	c, o := crewOn(1, limit)
	var held []*member
	for range 2 * limit {
		if m := c.posts[0]; m.steps.Load()%2 == 0 {
			m.begin(7)
			held = append(held, m)
		}
		c.review()
		if !c.review() {
			t.Fatal("the crew rests while a call is in hand")
		}
	}
	if o.hired != limit || held[0].ready() {
		t.Fatalf("%d were hired", o.hired)
	}
	held[0].leave()
	if c.review(); o.hired != limit+1 {
		t.Errorf("%d were hired once one had left", o.hired)
	}
	held[1].leave()
	for range 2 {
		c.posts[0].stepAside()
	}
	if o.hired != limit+2 {
		t.Errorf("%d were hired once two had left", o.hired)
	}
}
