package pattern

import "testing"

func TestExceptionsAndCase(t *testing.T) {
	c, err := Compile([]string{"**/.env*", "*", "x/.env.example"})
	if err == nil {
		err = c.Unless(0, "{**/.env.example,**/.env.d}")
	}
	if err == nil {
		err = c.Unless(1, "{x,y}")
	}
	if err != nil {
		t.Fatal(err)
	}
	c.IgnoreCase(0)
	for rel, want := range map[string]bool{
		"y/.env": true, "y/.ENV": true, "y/.env.example": false, "y/.Env.Example": false, "x/.env.example": true,
		"y/.env.d/.env": true, "y/.env.d/a": false, "y/a": false, "Y/a": true,
	} {
		if _, got := c.Covers(rel); got != want {
			t.Errorf("%s: got %v", rel, got)
		}
	}
}
