//! Lowering a size, in the way that works on the server at hand.

use std::time::Duration;

use super::listing::{Deleted, Listing};
use super::messages::{DeleteNodesRequest, ResizeRequest};
use super::nodes::bare_node;
use super::server::Server;
use crate::model::ProviderError;
use crate::providers::changes::must_shrink;
use crate::providers::errors::{refused, unknown};

/// A server that reads its size from a watch shows a decrease only after a moment.
const PAUSES_BEFORE_READING: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_millis(200),
    Duration::from_millis(800),
];

pub async fn shrink(
    server: &Server,
    id: &str,
    deleted: &mut Deleted,
    mut listing: Listing,
    to: u32,
) -> Result<(), ProviderError> {
    let first_size = listing.status.size;
    loop {
        let size = listing.status.size;
        let step = async {
            if !must_shrink(size, to, listing.filled())? {
                return Ok(None);
            }
            let repeats = lower(server, id, &listing, to).await?;
            let lowered = read_lowered(server, id, deleted, size).await?;
            Ok(Some(lowered).filter(|_| repeats))
        };
        match step.await {
            Ok(Some(lowered)) => listing = lowered,
            Ok(None) => return Ok(()),
            // An earlier step has changed the size, so this is no refusal.
            Err(error) if size < first_size => return Err(unknown(error)),
            Err(error) => return Err(error),
        }
    }
}

/// Returns whether it has lowered the size by one only.
async fn lower(
    server: &Server,
    id: &str,
    listing: &Listing,
    to: u32,
) -> Result<bool, ProviderError> {
    // A server with placeholders counts them as instances, and so refuses a decrease.
    let Some(placeholder) = listing.placeholders.last() else {
        let request = ResizeRequest::new(id, listing.status.size, to);
        let decrease = server.call::<()>("NodeGroupDecreaseTargetSize", request);
        return decrease.await.map(|()| false);
    };
    if placeholder.stands_for_all && to as usize > listing.filled() {
        return Err(refused(format_args!(
            "the server can cancel only all of the size that has no instance, which would leave less than {to}"
        )));
    }
    // One at a time, since OCI's server lowers the size by two for each after the first.
    let request = DeleteNodesRequest {
        nodes: vec![bare_node(&placeholder.instance)],
        id: id.into(),
    };
    server.call::<()>("NodeGroupDeleteNodes", request).await?;
    Ok(!placeholder.stands_for_all)
}

/// Azure's and Hetzner's servers accept a decrease and cancel nothing.
async fn read_lowered(
    server: &Server,
    id: &str,
    deleted: &mut Deleted,
    size: u32,
) -> Result<Listing, ProviderError> {
    for pause in PAUSES_BEFORE_READING {
        tokio::time::sleep(pause).await;
        server.refresh().await.map_err(unknown)?;
        let listing = Listing::read(server, id, deleted).await.map_err(unknown)?;
        if listing.status.size < size {
            return Ok(listing);
        }
    }
    Err(refused(format_args!(
        "the server accepted a decrease, and did not lower its size of {size}"
    )))
}
