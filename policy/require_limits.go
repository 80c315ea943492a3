package policy

import (
	"cmp"
	"fmt"
	"slices"
)

// ServiceLimits bound each service of a unit. Where one is zero, the unit's holds.
type ServiceLimits struct {
	Memory int64 // bytes
	CPUs   float64
	Pids   int64
}

// LimitsOfService returns the limits that each of the unit's services has for itself.
func (p *Policy) LimitsOfService() Limits {
	l, own := p.Limits, p.ServiceLimits
	l.Memory, l.CPUs, l.Pids = cmp.Or(own.Memory, l.Memory), cmp.Or(own.CPUs, l.CPUs), cmp.Or(own.Pids, l.Pids)
	return l
}

// shareCeilings holds a unit and its services to each required limit together. Any file may add services, with no trust.
func (m *Managed) shareCeilings(p *Policy) error {
	if len(p.Services) == 0 {
		return nil
	}
	return cmp.Or(
		share(m, p, "limits.memory", func(p *Policy) *int64 { return &p.Limits.Memory }, &p.ServiceLimits.Memory, 1<<20),
		share(m, p, "limits.cpus", func(p *Policy) *float64 { return &p.Limits.CPUs }, &p.ServiceLimits.CPUs, 0.01),
		share(m, p, "limits.pids", func(p *Policy) *int64 { return &p.Limits.Pids }, &p.ServiceLimits.Pids, 1),
	)
}

// share leaves the unit its own lower limit, or else half of the ceiling. The services get equal parts of the rest.
func share[T int64 | float64](m *Managed, p *Policy, key string, limit func(*Policy) *T, each *T, least T) error {
	v := requiredValues()[slices.IndexFunc(requiredValues(), func(v requiredValue) bool { return v.key == key })]
	required, at, _ := m.strictest(v) // The files were found to agree.
	if required == nil {
		return nil
	}
	ceiling, unit := *limit(required), limit(p)
	if *unit == ceiling {
		*unit /= 2
		p.Warnings = union(p.Warnings, []string{fmt.Sprintf(
			"the unit's %s is %s, since its services share the required %s (%s); set a lower limit than that to choose its part", key, v.spell(p), v.spell(required), at)})
	}
	*each = min(*unit, (ceiling-*unit)/T(len(p.Services)))
	if *each < least {
		return p.Services[0].Origin.errorf("the managed policy requires %s %s (%s) of the unit and its services together, and too little is left for each; lower the unit's, or run fewer", key, v.spell(required), at)
	}
	return nil
}
