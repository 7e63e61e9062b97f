package step

// IgnoreFinal drops an error that no retry would cure.
func IgnoreFinal(err error) error {
	if IsFinal(err) {
		return nil
	}
	return err
}
