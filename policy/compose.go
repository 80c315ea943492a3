package policy

// composedServices returns those of the workload's Compose file.
func (b builder) composedServices() ([]Service, error) {
	if s := b.spec.Compose; s.isSet() {
		return nil, s.at.errorf("Compose files cannot be read yet")
	}
	return nil, nil
}

func (f *File) requireComposeTrust(*Policy, Caller) error { return nil }
