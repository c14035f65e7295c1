//! Listing a data set on the Hugging Face Hub.

use futures_util::TryStreamExt;
use serde::Deserialize;

use super::failure::{Attempt, Failure};
use super::web::Web;
use crate::{ErrorKind, Stat};

/// Where a folder's files are listed.
#[derive(Debug, Clone, PartialEq)]
pub struct Tree {
    /// The address of the first page.
    pub url: String,
    /// What the folder's paths start with.
    pub prefix: String,
    /// The address that describes its revision.
    pub revision_url: String,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    size: Option<u64>,
    /// A hash of the contents.
    oid: Option<String>,
}

pub struct Page {
    pub files: Vec<(String, Stat)>,
    pub next: Option<String>,
}

impl Tree {
    /// The commit that its revision, such as a branch, stands for now.
    pub async fn commit(&self, web: &Web) -> Attempt<String> {
        #[derive(Deserialize)]
        struct Described {
            sha: String,
        }
        let request = web.signed(http::Method::GET, &self.revision_url).build()?;
        let body: Vec<_> = web.client.body(web.client.send(request).await?).try_collect().await?;
        match serde_json::from_slice(&body.concat()) {
            Ok(Described { sha })
                if !sha.is_empty() && sha.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
            {
                Ok(sha)
            }
            _ => Err(Failure::new(ErrorKind::Other, "the Hub names no commit for this revision")),
        }
    }

    pub async fn page(&self, web: &Web, url: &str) -> Attempt<Page> {
        let response = web.client.send(web.signed(http::Method::GET, url).build()?).await?;
        let links =
            response.headers().get(http::header::LINK).and_then(|links| links.to_str().ok());
        let next = links.and_then(next_link).map(String::from);
        let odd = |cause: &dyn std::fmt::Display| {
            Failure::new(ErrorKind::Other, format!("the Hub's listing {cause}"))
        };
        let origin_of = |url| reqwest::Url::parse(url).ok().map(|url| url.origin());
        // The next request carries the token.
        if next.as_deref().is_some_and(|next| next == url || origin_of(next) != origin_of(url)) {
            return Err(odd(&"goes on at another host, or in a circle"));
        }
        let body: Vec<_> = web.client.body(response).try_collect().await?;
        let entries: Vec<Entry> = serde_json::from_slice(&body.concat())
            .map_err(|cause| odd(&format_args!("can't be read: {cause}")))?;
        let files = entries.into_iter().filter(|entry| entry.kind == "file").filter_map(|entry| {
            Some((
                entry.path.strip_prefix(&self.prefix)?.into(),
                Stat { size: entry.size, version: entry.oid },
            ))
        });
        Ok(Page { files: files.collect(), next })
    }
}

/// The address in `<ADDRESS>; rel="next"`.
fn next_link(links: &str) -> Option<&str> {
    let (before, _) = links.split_once(r#"rel="next""#)?;
    Some(before.rsplit_once('<')?.1.split_once('>')?.0)
}
