package example

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"kindrs.io/kindrstest"
)

// Each run would find the others' namespace, if it did not get a clean cluster.
func TestANamespaceCanBeCreated(t *testing.T) {
	for _, name := range []string{"first", "second", "third", "fourth"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := kindrstest.New(t)
			config, err := clientcmd.BuildConfigFromFlags("", cluster.Kubeconfig)
			if err != nil {
				t.Fatal(err)
			}
			namespaces := dynamic.NewForConfigOrDie(config).Resource(schema.GroupVersionResource{Version: "v1", Resource: "namespaces"})
			shop := &unstructured.Unstructured{}
			shop.SetName("shop")
			if _, err := namespaces.Create(context.Background(), shop, metav1.CreateOptions{}); err != nil {
				t.Fatal(err)
			}
		})
	}
}
