package message

// Action is what a client was doing when it was refused, where that was not an install or an upgrade.
type Action string

// These are the actions whose refusals no remedy is for.
const (
	Rollback Action = "rollback"
	// Kustomize is kustomize-controller's apply.
	Kustomize Action = "kustomize"
)

// actionWords matches the words that introduce the error of one of Helm's actions. Its group is set for a rollback.
// Flux's drift detection is among them, because it words its refusals as kustomize-controller does.
var actionWords = pattern(`( Helm rollback to previous release | Rollback "+ [a-z0-9.-]{1,63} "+ failed | ROLLBACK FAILED ) |
	Helm (?:install|upgrade) failed | (?:Upgrade|Release) "+ [a-z0-9.-]{1,63} "+ failed | (?:UPGRADE|INSTALLATION) FAILED | original upgrade error |
	unable to determine cluster state | correct cluster drift | cluster state of release`)

// readActions gives each subject the action that the text has last spoken of. One text can hold an upgrade's error and its rollback's.
func readActions(t text, subjects []subject) {
	marks := actionWords.FindAllStringSubmatchIndex(t.s, -1)
	var last []int
	for i := range subjects {
		s := &subjects[i]
		for len(marks) > 0 && marks[0][0] <= s.start {
			last, marks = marks[0], marks[1:]
		}
		switch {
		case last == nil:
		case last[2] >= 0:
			s.Action = Rollback
		default:
			s.Action = ""
		}
	}
}
