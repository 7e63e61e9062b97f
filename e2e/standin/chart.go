package standin

import (
	"cmp"
	"context"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

func chartKey(hr *helmv2.HelmRelease) client.ObjectKey {
	if hr.HasChartRef() {
		return client.ObjectKey{Namespace: cmp.Or(hr.Spec.ChartRef.Namespace, hr.Namespace), Name: hr.Spec.ChartRef.Name}
	}
	return client.ObjectKey{Namespace: hr.Spec.Chart.GetNamespace(hr.Namespace), Name: hr.GetHelmChartName()}
}

// applyChart writes the HelmChart that spec.chart describes.
func (p *pass) applyChart(ctx context.Context) error {
	if !p.hr.HasChartTemplate() {
		return nil
	}
	key, template := chartKey(p.hr), p.hr.Spec.Chart
	chart := &sourcev1.HelmChart{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	_, err := controllerutil.CreateOrPatch(ctx, p.client, chart, func() error {
		chart.Labels = map[string]string{helmv2.GroupVersion.Group + "/name": p.hr.Name, helmv2.GroupVersion.Group + "/namespace": p.hr.Namespace}
		chart.Spec = sourcev1.HelmChartSpec{
			Chart: template.Spec.Chart, Version: template.Spec.Version, Interval: template.GetInterval(p.hr.Spec.Interval),
			SourceRef:         sourcev1.LocalHelmChartSourceReference{Kind: template.Spec.SourceRef.Kind, Name: template.Spec.SourceRef.Name},
			ReconcileStrategy: template.Spec.ReconcileStrategy, ValuesFiles: template.Spec.ValuesFiles,
		}
		return nil
	})
	if err == nil {
		p.hr.Status.HelmChart = key.String()
	}
	return err
}

func (p *pass) deleteChart(ctx context.Context) error {
	if p.hr.Spec.Suspend || p.hr.Status.HelmChart == "" {
		return nil
	}
	namespace, name := p.hr.Status.GetHelmChart()
	return client.IgnoreNotFound(p.client.Delete(ctx, &sourcev1.HelmChart{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}))
}
