use k8s_openapi::api::core::v1::Namespace;
use kube::config::{Config, Kubeconfig};
use kube::{Api, Client};

#[tokio::test]
async fn a_reset_frees_a_name_at_once() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = kindrs::Cluster::builder().pool().lease().await?;

    let file = Kubeconfig::read_from(cluster.kubeconfig())?;
    let config = Config::from_custom_kubeconfig(file, &Default::default()).await?;
    let namespaces: Api<Namespace> = Api::all(Client::try_from(config)?);
    let mut shop = Namespace::default();
    shop.metadata.name = Some("shop".into());
    namespaces.create(&Default::default(), &shop).await?;
    cluster.reset().await?;
    namespaces.create(&Default::default(), &shop).await?;
    Ok(())
}
