use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use super::*;

/// Text that YAML or a template could take for something else.
const AWKWARD: &str =
    r#"y|No|null|007|1e3|- a|a: b|#c|\{\{ d \}\}|['"\\&*!|>%@`]{1,3}|[ -~é]{1,12}"#;

/// Flags to set, or with `None` to remove, in either of kubeadm's two shapes.
fn patch() -> impl Strategy<Value = (BTreeMap<String, Option<String>>, bool)> {
    (btree_map("x-[a-d]", proptest::option::of(AWKWARD), 1..4), any::<bool>())
}

proptest! {
    #![proptest_config(crate::base::seeded::config(64))]

    #[test]
    fn what_a_config_says_is_what_kubeadm_reads(
        minor in 29..=37u64,
        nodes in 1..4usize,
        gates in btree_map("y|No|007|[A-Z][a-z]{1,6}", any::<bool>(), 1..3),
        apis in btree_map("[!-+--<>-~]{1,4}", "[!-+--<>-~]{1,4}", 1..3),
        labels in btree_map("[a-z]{1,4}", "y|null|007|1e3|[a-z]{1,4}", 1..3),
    ) {
        let nodes = vec![json!({"labels": labels}); nodes];
        let nodes = json!(nodes);
        let gates_text = json!(gates);
        let apis_text = json!(apis);
        let body = format!("nodes: {nodes}\nfeatureGates: {gates_text}\nruntimeConfig: {apis_text}");
        let file = rendered(&body, 0, minor).config;
        let pairs = |text: Vec<String>| -> BTreeMap<String, String> {
            let pair = |item: &str| item.split_once('=').map(|(a, b)| (a.into(), b.into()));
            text.concat().split(',').filter_map(pair).collect()
        };
        let args = &document(&file, Kind::Cluster)["apiServer"]["extraArgs"];
        prop_assert_eq!(pairs(flag(args, "runtime-config")), apis);
        prop_assert_eq!(&document(&file, Kind::Kubelet)["featureGates"], &gates_text);
        let given = pairs(kubelet_flag(&file, "node-labels"));
        prop_assert!(labels.iter().all(|(key, value)| given.get(key) == Some(value)), "{given:?}");
    }

    #[test]
    fn the_last_patch_to_name_a_flag_decides_it(minor in 29..=37u64, patches in vec(patch(), 1..4)) {
        let text = |(flags, as_list): &(BTreeMap<String, Option<String>>, bool)| {
            let list = flags.iter().map(|(name, value)| json!({"name": name, "value": value}));
            let args = if *as_list { list.collect() } else { json!(flags) };
            json!({"kind": "ClusterConfiguration", "scheduler": {"extraArgs": args}}).to_string()
        };
        let body = format!("kubeadmConfigPatches: {}", patches.iter().map(text).collect::<Value>());
        let [mut plain, mut patched] =
            ["", &body].map(|body| document(&rendered(body, 0, minor).config, Kind::Cluster));
        let args = patched["scheduler"]["extraArgs"].take();
        let last: BTreeMap<_, _> = patches.into_iter().flat_map(|(flags, _)| flags).collect();
        for (name, value) in last {
            prop_assert_eq!(flag(&args, &name), Vec::from_iter(value));
        }
        plain["scheduler"]["extraArgs"].take();
        prop_assert_eq!(patched, plain);
    }
}
