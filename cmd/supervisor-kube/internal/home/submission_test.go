package home

import "testing"

func TestAnEarlierSubmissionOpens(t *testing.T) {
	s, err := Find("testdata/v1", "team", "job")
	if err != nil || s.Workspace != "/src/app" || s.Nodes[0] != "node1" || s.Pod.Containers[0].Image != "example.com/unit:1" {
		t.Errorf("%+v, %v", s, err)
	}
}
