//! One process's connection to one bucket or web server, shared by all stores that use it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::credentials::Access;
use super::failure::{Attempt, Failure};
use super::objects::{EXPIRED, Objects};
use super::piece::{Piece, Span};
use super::place::Service;
use super::settings::Settings;
use super::throttle::Throttle;
use super::web::{Redirects, Web};
use super::{aws, azure, google};
use crate::fork::PerProcess;
use crate::{Attempts, CredentialSource, Error, ErrorKind, Location, Observer, Refusal, Result};

pub struct Session {
    service: Service,
    access: Access,
    throttle: Throttle,
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    region: Option<String>,
}

pub enum Connection {
    Objects(Objects),
    Web(Web),
}

impl Connection {
    pub async fn get(&self, key: &str, span: Span) -> Attempt<Piece> {
        match self {
            Self::Objects(objects) => objects.get(key, span).await,
            Self::Web(web) => web.get(key, span).await,
        }
    }

    /// Like [`Self::get`], for one of several ranges of a file.
    pub async fn get_again(&self, key: &str, span: Span, redirects: &Redirects) -> Attempt<Piece> {
        match self {
            Self::Web(web) => web.get_again(key, span, redirects).await,
            Self::Objects(_) => self.get(key, span).await,
        }
    }

    /// An answer that describes a file, and has at most one byte of it.
    pub async fn head(&self, key: &str) -> Attempt<Piece> {
        let answer = match self {
            Self::Objects(objects) => objects.head(key).await,
            Self::Web(web) => web.head(key).await,
        };
        match answer {
            // A signed address is good for one method, and a refused HEAD has no body to say why.
            Err(Failure { status: Some(400 | 401 | 403 | 405 | 501), .. }) => {
                self.get(key, Span::FIRST_BYTE).await
            }
            answer => answer,
        }
    }

    pub fn web(&self) -> Attempt<&Web> {
        match self {
            Self::Web(web) => Ok(web),
            Self::Objects(_) => Err(Failure::invalid("this is no web server")),
        }
    }

    pub fn objects(&self) -> Attempt<&Objects> {
        match self {
            Self::Objects(objects) => Ok(objects),
            Self::Web(_) => {
                Err(Failure::invalid("files on the web can be read, but not written or listed"))
            }
        }
    }
}

impl Session {
    /// A mix of a thousand streams should look for credentials once, and share its sockets.
    pub fn shared(
        service: &Service,
        settings: &Settings,
        source: Option<&Arc<dyn CredentialSource>>,
    ) -> Arc<Self> {
        type Key = (Service, Settings, Option<usize>);
        static ALL: PerProcess<Mutex<HashMap<Key, Weak<Session>>>> = PerProcess::new();
        let key =
            (service.clone(), settings.clone(), source.map(|source| Arc::as_ptr(source).addr()));
        let mut all = ALL.get_or_default().lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, session| session.strong_count() > 0);
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let service = service.clone();
            let access = Access { settings: settings.clone(), source: source.cloned() };
            let session = Arc::new(Self {
                service,
                access,
                throttle: Throttle::default(),
                state: Default::default(),
            });
            all.insert(key, Arc::downgrade(&session));
            session
        })
    }

    async fn connection(&self) -> Attempt<(Arc<Connection>, Option<String>)> {
        let mut state = self.state.lock().await;
        let connection = match &state.connection {
            Some(connection) => connection.clone(),
            None => Arc::new(match &self.service {
                Service::S3 { bucket } => Connection::Objects(
                    aws::connect(&self.access, bucket, state.region.as_deref()).await?,
                ),
                Service::Google { bucket } => {
                    Connection::Objects(google::connect(&self.access, bucket).await?)
                }
                Service::Azure { account, container } => {
                    Connection::Objects(azure::connect(&self.access, account, container).await?)
                }
                Service::Web { is_hub } => {
                    Connection::Web(Web::connect(&self.access.settings, *is_hub)?)
                }
            }),
        };
        Ok((state.connection.insert(connection).clone(), state.region.clone()))
    }

    /// Makes one attempt at a request, and follows S3 to the bucket's region.
    pub async fn attempt<T, F: Future<Output = Attempt<T>>>(
        &self,
        request: impl Fn(Arc<Connection>) -> F,
    ) -> Attempt<T> {
        let mut may_follow = matches!(self.service, Service::S3 { .. });
        loop {
            let (connection, region) = self.connection().await?;
            let turn = self.throttle.turn().await;
            let answer = request(connection.clone()).await;
            turn.end(answer.as_ref().is_err_and(Failure::is_throttling));
            let mut failure = match answer {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            let has_moved = may_follow
                && failure.kind != ErrorKind::NotFound
                && failure.region.is_some()
                && failure.region != region;
            // Keys may have been replaced on disk, or a metadata service may answer by now.
            if has_moved || failure.kind == ErrorKind::Denied || failure.has_code(EXPIRED) {
                let mut state = self.state.lock().await;
                if state.connection.take_if(|current| Arc::ptr_eq(current, &connection)).is_some()
                    && has_moved
                {
                    state.region = failure.region.clone();
                }
            }
            if !has_moved {
                failure.message.push_str(&self.advice(&failure, &connection));
                return Err(failure);
            }
            may_follow = false;
        }
    }

    fn advice(&self, failure: &Failure, connection: &Connection) -> String {
        let is_signed = match connection {
            Connection::Objects(objects) => objects.is_signed,
            Connection::Web(web) => {
                web.token.is_some() || self.service == Service::Web { is_hub: false }
            }
        };
        match (failure.kind, &self.service) {
            (ErrorKind::Denied, _) if !is_signed => " to a request without credentials".into(),
            (ErrorKind::Denied, Service::S3 { .. }) if failure.has_code(&["AccessDenied"]) => {
                format!(
                    "; if the requester pays for this bucket, list it in {}",
                    aws::REQUESTER_PAYS
                )
            }
            _ => String::new(),
        }
    }
}

/// A file or folder in a session, and the budget for each request about it.
pub struct Target {
    pub session: Arc<Session>,
    pub key: String,
    pub location: Location,
    pub retries: u32,
    pub observer: Option<Arc<dyn Observer>>,
    pub redirects: Arc<Redirects>,
}

impl Target {
    /// Makes a request until it succeeds, fails for good, or has used up the budget.
    pub async fn request<T, F: Future<Output = Attempt<T>>>(
        &self,
        request: impl Fn(Arc<Connection>) -> F,
    ) -> Result<T> {
        self.request_within(&mut Attempts::new(self.retries), request).await
    }

    pub async fn request_within<T, F: Future<Output = Attempt<T>>>(
        &self,
        attempts: &mut Attempts,
        request: impl Fn(Arc<Connection>) -> F,
    ) -> Result<T> {
        loop {
            let began = Instant::now();
            let answer = self.session.attempt(&request).await;
            if let Some(observer) = &self.observer {
                observer.requested(began.elapsed());
            }
            match answer {
                Ok(value) => return Ok(value),
                Err(failure) => self.pause_after(failure, attempts).await?,
            }
        }
    }

    pub async fn pause_after(&self, failure: Failure, attempts: &mut Attempts) -> Result<()> {
        let budget = self.session.access.settings.outage;
        let throttled = failure
            .is_throttling()
            .then(|| attempts.pause_when_throttled(failure.wait, budget))
            .flatten();
        let error = self.error(failure);
        match throttled {
            Some(_) if self.session.throttle.should_warn() => {
                log::warn!(
                    "{error}, so fewer requests are made at once. This is waited out for up to {budget:?}"
                );
            }
            _ => log::debug!("{error}"),
        }
        let pause = throttled.map_or_else(|| attempts.pause_after(error), Ok)?;
        if let Some(observer) = &self.observer {
            observer.retried();
        }
        // Those who wait for this download would take a silent one for stuck, and ask too.
        let began = Instant::now();
        while let Some(left) = pause.checked_sub(began.elapsed()).filter(|left| !left.is_zero()) {
            tokio::time::sleep(left.min(Duration::from_millis(250))).await;
            if let Some(observer) = self.observer.as_ref().filter(|_| throttled.is_some()) {
                observer.progressed();
            }
        }
        Ok(())
    }

    pub fn error(&self, failure: Failure) -> Error {
        let error = Error::new(failure.kind, format_args!("{}: {failure}", self.location));
        let error = if failure.may_pass() { error.passing() } else { error };
        let is_s3 = matches!(self.session.service, Service::S3 { .. } | Service::Google { .. });
        match failure.status {
            Some(status) => error.caused_by(Refusal { status, code: failure.code, is_s3 }),
            None => error,
        }
    }
}
