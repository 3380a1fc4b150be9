{{- if .Values.judge.replicas }}
{{- $it := dict "root" . "role" "judge" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "cuelight.metadata" $it | nindent 2 }}
spec:
  replicas: {{ .Values.judge.replicas }}
  selector:
    matchLabels: {{- include "cuelight.selector" $it | nindent 6 }}
  template: {{- include "cuelight.pod" $it | nindent 4 }}
{{- end }}
