package policy

import "testing"

func TestPublishedPorts(t *testing.T) {
	for _, c := range []struct {
		file    string
		flags   []string
		want    map[uint16]uint16
		refusal string
	}{
		{file: `publish: [3000, 8081:8080, "53:53", 3000]`, want: map[uint16]uint16{3000: 3000, 8081: 8080, 53: 53}},
		{file: `publish: [3000, 9229]`, flags: []string{"3001:3000"}, want: map[uint16]uint16{3001: 3000, 9229: 9229}},
		{file: `publish: [3001:3000]`, flags: []string{"3000"}, want: map[uint16]uint16{3000: 3000}},
		{file: `publish: [3000]`, flags: []string{"3000:80"}, want: map[uint16]uint16{3000: 80}},
		{file: `publish: []`, flags: []string{"3001:3000", "3002:3000"}, want: map[uint16]uint16{3001: 3000, 3002: 3000}},
		{file: `mode: host, publish: [3000]`, want: map[uint16]uint16{3000: 3000}},
		{file: `mode: host`, flags: []string{"3001:3000"}, refusal: "3001 cannot lead to 3000"},
		{file: `publish: [3000, 3000:80]`, refusal: "cannot lead to both 3000 and 80"},
		{file: `publish: [3001: 3000]`, refusal: "takes a single value"},
		{file: `publish: [1:2:3]`, refusal: "HOST_PORT:UNIT_PORT"},
		{file: `publish: []`, flags: []string{"1:2", "1:3"}, refusal: "cannot lead to both"},
		{file: `publish: []`, flags: []string{"3000:"}, refusal: "HOST_PORT:UNIT_PORT"},
		{file: `publish: []`, flags: []string{"0:80"}, refusal: "HOST_PORT:UNIT_PORT"},
		{file: `publish: []`, flags: []string{"0.0.0.0:80:80"}, refusal: "HOST_PORT:UNIT_PORT"},
	} {
		d := newDesk(t)
		r := d.workloads("a:", "  command: [c]", "  network: {"+c.file+"}")
		r.Ports = c.flags
		p, err := Load(r, d.Caller)
		if c.refusal != "" {
			refused(t, err, c.refusal)
			continue
		}
		must(t, err)
		same(t, p.Network.Ports(), c.want)
	}
}

func TestAUnitCannotLeadAPublishedPortElsewhere(t *testing.T) {
	d := newDesk(t)
	d.write(FileName, workload("network: {publish: [3000:5432, 9229]}"))
	d.trustFile()
	d.write(FileName, workload("network: {publish: [3000, 9229]}"))
	d.trustFile()
	d.unitWrites("u", FileName, workload("network: {publish: [3000:5432, 9229]}"))
	same(t, d.load(Request{}).Network.Ports(), map[uint16]uint16{9229: 9229})
}
