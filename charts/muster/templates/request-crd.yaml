{{- /*
Cluster Autoscaler may have put its CRD over the one that this release installed, and an upgrade
would put Muster's back. Every release of Muster has given its schema a title, and upstream gives none.
*/}}
{{- if .Values.provisioningRequestCRD }}
{{- $name := "provisioningrequests.autoscaling.x-k8s.io" }}
{{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- if not (dig "schema" "openAPIV3Schema" "title" "" (first .spec.versions) | hasPrefix "ProvisioningRequest") }}
  {{- fail (printf "another program has installed the CRD %s. Run `kubectl annotate crd %s helm.sh/resource-policy=keep`, and set provisioningRequestCRD=false" $name $name) }}
{{- end }}
{{- end }}
{{- end }}
