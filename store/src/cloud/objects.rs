//! One bucket or container, through object_store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::{StreamExt, TryStreamExt};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectStore, ObjectStoreExt};

use super::client::Unusual;
use super::failure::{Attempt, Failure};
use super::piece::{Piece, Span};
use crate::{ErrorKind, Stat};

pub trait Bucket: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Bucket for T {}

pub struct Objects {
    pub bucket: Arc<dyn Bucket>,
    /// For the requests that create an object, which may carry more headers.
    pub creating: Arc<dyn Bucket>,
    /// For reading public data with credentials that have expired.
    pub unsigned: Option<Arc<dyn Bucket>>,
    pub is_signed: bool,
    has_warned: AtomicBool,
}

/// S3's names for a session that has ended.
pub const EXPIRED: &[&str] = &["ExpiredToken", "InvalidToken", "TokenRefreshRequired"];

pub fn path(key: &str) -> Attempt<Path> {
    Path::parse(key).map_err(|_| {
        Failure::invalid("the path has `//`, a part of dots alone, or a control character")
    })
}

impl Objects {
    pub fn new(bucket: impl Bucket, is_signed: bool) -> Self {
        let bucket = Arc::new(bucket);
        Self {
            creating: bucket.clone(),
            bucket,
            unsigned: None,
            is_signed,
            has_warned: false.into(),
        }
    }

    pub async fn get(&self, key: &str, span: Span) -> Attempt<Piece> {
        let range = match span.end {
            Some(end) => Some(GetRange::Bounded(span.start..end)),
            None => (span.start > 0).then_some(GetRange::Offset(span.start)),
        };
        self.request(key, GetOptions { range, ..GetOptions::default() }).await
    }

    pub async fn head(&self, key: &str) -> Attempt<Piece> {
        self.request(key, GetOptions { head: true, ..GetOptions::default() }).await
    }

    async fn request(&self, key: &str, options: GetOptions) -> Attempt<Piece> {
        match (get(&*self.bucket, key, options.clone()).await, &self.unsigned) {
            (Err(failure), Some(unsigned)) if failure.has_code(EXPIRED) => {
                let piece = get(&**unsigned, key, options).await.map_err(|_| failure.clone())?;
                if !self.has_warned.swap(true, Ordering::Relaxed) {
                    log::warn!("{failure}, so the public file {key} is read without credentials");
                }
                Ok(piece)
            }
            (result, _) => result,
        }
    }

    pub async fn delete(&self, key: &str) -> Attempt<()> {
        let path = path(key)?;
        // Azure deletes through its batch API, which some accounts lack. Mostly there is no need.
        let deleted = async {
            self.bucket.head(&path).await.and(Ok(()))?;
            self.bucket.delete(&path).await
        };
        match deleted.await.map_err(Failure::from) {
            Err(failure) if failure.kind == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    /// At most `limit` of the names below `prefix`, which is empty or ends in a slash.
    pub async fn list(&self, prefix: &str, limit: usize) -> Attempt<Vec<(String, Stat)>> {
        let found = self.bucket.list(Some(&path(prefix)?)).try_filter_map(|object| {
            let stat = Stat { size: Some(object.size), version: object.e_tag };
            let name = object.location.as_ref().strip_prefix(prefix);
            std::future::ready(Ok(name.map(|name| (name.into(), stat))))
        });
        Ok(found.take(limit).try_collect().await?)
    }
}

async fn get(bucket: &dyn Bucket, key: &str, mut options: GetOptions) -> Attempt<Piece> {
    let is_ranged = options.range.is_some();
    let unusual = Unusual::default();
    options.extensions.insert(unusual.clone());
    let found = match bucket.get_opts(&path(key)?, options).await {
        Ok(found) => found,
        Err(error) => return unusual.take().ok_or_else(|| error.into()),
    };
    // object_store gives 1970 where the server gave no time.
    let modified = Some(found.meta.last_modified).filter(|time| time.timestamp() > 0);
    Ok(Piece {
        start: found.range.start,
        total: Some(found.meta.size),
        is_ranged,
        stamp: found.meta.e_tag.clone(),
        modified: modified.map(Into::into),
        body: found.into_stream().map_err(Failure::from).boxed(),
    })
}
