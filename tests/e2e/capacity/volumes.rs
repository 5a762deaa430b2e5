//! Nodes that are bought for where the volumes are.

use super::prelude::*;

#[test]
fn a_gang_buys_in_the_zone_where_its_ephemeral_volumes_were_made() {
    let zonal =
        |zone: &str| gpu_group(zone, 4).spec(json!({"template": {"labels": {ZONE_LABEL: zone}}}));
    let market = Market::with([zonal("a"), zonal("b")]);
    market.create(storage_class("now").with(json!({"volumeBindingMode": "Immediate"})));
    market.create(gang("g", 2));
    market.create_all(members("g", 2).map(|pod| pod.with_ephemeral_volume("now")));
    market.provision_in("g-0-tmp", "b");
    market.provision_in("g-1-tmp", "b");
    market.await_running("g", 2);
    assert_eq!(["a", "b"].map(|zone| market.nodes_of(zone).len()), [0, 2]);
    assert_eq!(market.requests_ever().len(), 1);
}
