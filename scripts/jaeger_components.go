// Stands in for Jaeger's list of components: OTLP in, storage, and the query API out. See build_jaeger.py.
package internal

import (
	"errors"

	"go.opentelemetry.io/collector/otelcol"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"

	"github.com/jaegertracing/jaeger/cmd/jaeger/internal/exporters/storageexporter"
	"github.com/jaegertracing/jaeger/cmd/jaeger/internal/extension/jaegerquery"
	"github.com/jaegertracing/jaeger/cmd/jaeger/internal/extension/jaegerstorage"
)

func Components() (otelcol.Factories, error) {
	receivers, a := otelcol.MakeFactoryMap(otlpreceiver.NewFactory())
	exporters, b := otelcol.MakeFactoryMap(storageexporter.NewFactory())
	extensions, c := otelcol.MakeFactoryMap(jaegerstorage.NewFactory(), jaegerquery.NewFactory())
	return otelcol.Factories{Receivers: receivers, Exporters: exporters, Extensions: extensions}, errors.Join(a, b, c)
}
