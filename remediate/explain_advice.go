package remediate

// adviceFor says what an operator should change for an object that has no remedy.
func adviceFor(kind string, fields []string) string {
	return "Revert the change, or give the object a new name in the chart."
}
