//! Storing a file: in one request, or in equal parts over several connections.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, PutPayload};

use super::objects;
use super::session::Target;
use crate::{Error, Result};

/// R2 wants all parts but the last to have one size.
const PART: u64 = 8 << 20;
const CONNECTIONS: usize = 4;

/// A request counts as alive each time this much of it has gone out.
const PIECE: u64 = 1 << 18;

pub async fn put(target: Target, source: PathBuf) -> Result<()> {
    let opened = File::open(&source).and_then(|file| Ok((file.metadata()?.len(), file)));
    let (size, file) = opened.map_err(|cause| Error::at_path(&source, cause))?;
    let read = |start: u64| {
        let pieces = (start..size.min(start + PART)).step_by(PIECE as usize).map(|at| {
            let mut piece = vec![0; PIECE.min(size - at) as usize];
            file.read_exact_at(&mut piece, at).map(|()| Bytes::from(piece))
        });
        let payload: std::io::Result<PutPayload> = tokio::task::block_in_place(|| pieces.collect());
        payload.map_err(|cause| Error::at_path(&source, cause))
    };
    let path = &objects::path(&target.key).map_err(|failure| target.error(failure))?;
    if size <= PART {
        let payload = &read(0)?;
        let put = target.request(|connection| async move {
            Ok(connection.objects()?.creating.put(path, payload.clone()).await?)
        });
        return put.await.map(drop);
    }

    let id = target
        .request(|connection| async move {
            Ok(connection.objects()?.creating.create_multipart(path).await?)
        })
        .await?;
    let target = Arc::new(target);
    let mut unfinished = Unfinished(Some((target.clone(), id.clone())));
    let target = &target;
    let id = &id;
    let read = &read;
    let parts = stream::iter(0..size.div_ceil(PART)).map(|number| async move {
        let payload = &read(number * PART)?;
        target
            .request(|connection| async move {
                Ok(connection
                    .objects()?
                    .bucket
                    .put_part(path, id, number as usize, payload.clone())
                    .await?)
            })
            .await
    });
    let stored = async {
        let parts: &Vec<_> = &parts.buffered(CONNECTIONS).try_collect().await?;
        target
            .request(|connection| async move {
                Ok(connection.objects()?.bucket.complete_multipart(path, id, parts.clone()).await?)
            })
            .await
    };
    let stored = stored.await.map(drop);
    if let Some((target, id)) = unfinished.0.take().filter(|_| stored.is_err()) {
        abort(target, id).await;
    }
    stored
}

/// Parts that are neither joined nor aborted can't be seen, but are billed.
struct Unfinished(Option<(Arc<Target>, String)>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some((target, id)) = self.0.take() {
            tokio::spawn(abort(target, id));
        }
    }
}

async fn abort(target: Arc<Target>, id: String) {
    let key = &target.key;
    let id = &id;
    let aborted = target.session.attempt(|connection| async move {
        Ok(connection.objects()?.bucket.abort_multipart(&objects::path(key)?, id).await?)
    });
    if let Err(failure) = aborted.await {
        log::warn!("the parts of a failed upload may be left behind: {}", target.error(failure));
    }
}
