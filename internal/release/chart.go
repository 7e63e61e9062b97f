package release

// Chart is what Helm stores of a revision's chart. It does not store the subcharts.
type Chart struct {
	Metadata         struct{ Name, Version string }
	Templates, Files []ChartFile
	Values           map[string]any
	Schema           []byte
}

// ChartFile has a path that starts in the chart's folder.
type ChartFile struct {
	Name string
	Data []byte
}

// Chart returns that of the revision that an upgrade starts from, or the zero value for a release that is not installed.
func (h *History) Chart() (Chart, error) {
	var base struct{ Chart Chart }
	if len(h.records) == 0 {
		return base.Chart, nil
	}
	err := h.base().decode(&base)
	return base.Chart, err
}
