{{- $config := required "give your config with --set-file config=cuelight.toml" .Values.config }}
{{- $tables := fromToml $config }}
{{- if $tables.Error }}
{{- fail (printf "config is not valid TOML: %s" $tables.Error) }}
{{- end }}
{{- $isFullFleet := and (hasKey $tables "kafka") (hasKey $tables "clickhouse") }}
{{- if and $isFullFleet (not .Values.judge.replicas) }}
{{- fail "with [kafka] and [clickhouse], control does not judge: set judge.replicas" }}
{{- end }}
{{- if and .Values.judge.replicas (not $isFullFleet) }}
{{- fail "judge.replicas needs [kafka] and [clickhouse] in the config; without them, control judges" }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "cuelight.metadata" (dict "root" . "role" "config") | nindent 2 }}
data: {{- merge (dict "cuelight.toml" $config) .Values.files | toYaml | nindent 2 }}
