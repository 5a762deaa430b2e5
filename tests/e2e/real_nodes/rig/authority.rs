//! A kubelet that registers a plugin gives the socket's path as HTTP/2's `:authority`, and `h2` resets
//! any request with such a value. So the header is renamed on its way in.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;

const PREFACE_LENGTH: usize = 24;
const HEADERS_FRAME: u8 = 1;

/// In HPACK, each starts a literal that later requests refer to. The names are equally long, so the
/// tables of both sides still fill alike.
const AUTHORITY: u8 = 0x41;
const USER_AGENT: u8 = 0x7a;

pub fn without_authority(mut client: UnixStream) -> DuplexStream {
    let (server, relay) = tokio::io::duplex(1 << 16);
    tokio::spawn(async move {
        let (mut from_client, mut to_client) = client.split();
        let (mut from_server, mut to_server) = tokio::io::split(relay);
        // Either side may hang up.
        tokio::select! {
            _ = relay_requests(&mut from_client, &mut to_server) => {}
            _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
        }
    });
    server
}

async fn relay_requests(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<u64> {
    let mut preface = [0; PREFACE_LENGTH];
    from.read_exact(&mut preface).await?;
    to.write_all(&preface).await?;
    loop {
        let mut head = [0; 9];
        from.read_exact(&mut head).await?;
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
        let mut payload = vec![0; length as usize];
        from.read_exact(&mut payload).await?;
        let is_first_request = head[3] == HEADERS_FRAME;
        if is_first_request {
            rename_authority(&mut payload);
        }
        to.write_all(&[&head[..], &payload].concat()).await?;
        if is_first_request {
            return tokio::io::copy(from, to).await;
        }
    }
}

/// Go's gRPC sends it last of the pseudo-headers: after two of one byte each, and a short path.
fn rename_authority(fields: &mut [u8]) {
    let path_length = usize::from(fields[3] & 0x7f);
    let name = &mut fields[4 + path_length];
    assert_eq!(*name, AUTHORITY, "the request starts otherwise");
    *name = USER_AGENT;
}
