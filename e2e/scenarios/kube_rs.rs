use k8s_openapi::api::core::v1::Node;
use kube::config::{Config, Kubeconfig};
use kube::{Api, Client};

#[tokio::test]
async fn the_cluster_has_two_nodes() -> Result<(), Box<dyn std::error::Error>> {
    let config = "{kind: Cluster, apiVersion: kindrs/v1alpha1, nodes: [{}, {role: worker}]}";
    let cluster = kindrs::Cluster::builder().config(config).create().await?;

    let file = Kubeconfig::read_from(cluster.kubeconfig())?;
    let config = Config::from_custom_kubeconfig(file, &Default::default()).await?;
    let nodes: Api<Node> = Api::all(Client::try_from(config)?);
    assert_eq!(nodes.list(&Default::default()).await?.items.len(), 2);
    Ok(())
}
