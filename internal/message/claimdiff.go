package message

import "strings"

var (
	// The server prints a claim's diff as Go structs or, in newer versions, as JSON.
	diffLine = pattern(`([-+]) "? (AccessModes|Selector|VolumeName|StorageClassName|VolumeMode|DataSourceRef|DataSource)
		"? : (nil|null|&?"",)?`)
	diffAccessMode = pattern(`[-+] "Read (?:Write|Only)`)
	// Long strings are compared piece by piece.
	diffInPieces = pattern(`(VolumeName|StorageClassName) : &? strings\.Join`)
)

// readClaimDiff notes which fields of a claim's spec differ, since the server names only "spec".
func (r *Refusal) readClaimDiff(body text) {
	// Old servers put the request on the minus side of the diff. They are recognised by how they print these fields.
	request := "+"
	if strings.Contains(body.s, "Resources:core.ResourceRequirements{") || strings.Contains(body.s, `-VolumeName:"",`) {
		request = "-"
	}
	for _, m := range diffLine.FindAllStringSubmatch(body.s, -1) {
		path := specPath(m[2])
		r.Changed = addPaths(r.Changed, path)
		// A claim's volumeName may be set once, so if a refused diff has an empty side, that side is the request.
		if m[3] != "" && (m[1] == request || m[2] == "VolumeName") {
			r.Emptied = addPaths(r.Emptied, path)
		}
	}
	r.readClaimValues(body, request)
	for _, m := range diffInPieces.FindAllStringSubmatch(body.s, -1) {
		r.Changed = addPaths(r.Changed, specPath(m[1]))
	}
	if diffAccessMode.MatchString(body.s) {
		r.Changed = addPaths(r.Changed, "spec.accessModes")
	}
}

func specPath(goField string) string {
	return "spec." + strings.ToLower(goField[:1]) + goField[1:]
}
