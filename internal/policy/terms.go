package policy

import (
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/terms"
)

// TermsOf returns the losses, the deletions, the moves, the cold copy and the downtime that a release's annotations accept.
func TermsOf(hr *helmv2.HelmRelease) terms.Terms {
	words := lossWords(hr)
	moves, _ := parseMoves(hr)
	return terms.Terms{
		Losses:       slices.DeleteFunc(mover.Losses(), func(loss mover.Loss) bool { return !slices.Contains(words, string(loss)) }),
		ColdFallback: normalised(hr.Annotations[v1alpha1.ColdCopyAnnotation]) == v1alpha1.ColdCopyFallback,
		Deletions:    terms.ParseDeletions(hr.Annotations[v1alpha1.AcceptDeletionAnnotation]),
		Moves:        moves,
		NoSnapshot:   normalised(hr.Annotations[v1alpha1.ColdCopyAnnotation]) == v1alpha1.ColdCopyNoSnapshot,
		MaxDowntime:  MaxDowntime(hr),
	}
}

func lossWords(hr *helmv2.HelmRelease) []string {
	return strings.Fields(strings.ReplaceAll(normalised(hr.Annotations[v1alpha1.AcceptLossAnnotation]), ",", " "))
}

func termsFaults(hr *helmv2.HelmRelease) (faults []string) {
	_, faults = parseMoves(hr)
	valid := mover.Words(mover.Losses())
	for _, word := range lossWords(hr) {
		if !slices.Contains(valid, word) {
			faults = append(faults, fmt.Sprintf("%q in %s accepts nothing. The nearest valid word is %q",
				kube.Shorten(word, 100), v1alpha1.AcceptLossAnnotation, nearest(word, valid)))
		}
	}
	for _, entry := range TermsOf(hr).Deletions {
		if slices.ContainsFunc(strings.Split(entry, "/"), func(part string) bool { return len(validation.IsDNS1123Subdomain(part)) > 0 }) {
			faults = append(faults, fmt.Sprintf("%q in %s accepts nothing. Name each object in full, as in PersistentVolumeClaim/shop/data",
				kube.Shorten(entry, 100), v1alpha1.AcceptDeletionAnnotation))
		}
	}
	if value, set := hr.Annotations[v1alpha1.ColdCopyAnnotation]; set && !TermsOf(hr).ColdFallback && !TermsOf(hr).NoSnapshot {
		faults = append(faults, fmt.Sprintf("%q in %s allows nothing. The valid words are %q and %q",
			kube.Shorten(value, 100), v1alpha1.ColdCopyAnnotation, v1alpha1.ColdCopyFallback, v1alpha1.ColdCopyNoSnapshot))
	}
	if _, err := MaxDowntime(hr).Limit(); err != nil {
		faults = append(faults, "No application is stopped, because "+err.Error())
	}
	return faults
}

// MaxDowntime returns the limit that a release sets on a stop.
func MaxDowntime(hr *helmv2.HelmRelease) terms.Downtime {
	return terms.Downtime(normalised(hr.Annotations[v1alpha1.MaxDowntimeAnnotation]))
}
