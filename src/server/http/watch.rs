//! One follower of the trail, shared by every live stream and long poll. It rests while nobody listens.

use super::{Problem, Reply, Request};
use crate::domain::{Error, event::Event};
use crate::encoding::event_json;
use crate::jobs::{Stores, query::follow::Follower};
use crate::storage::{Shutdown, threads};
use axum::response::{
    IntoResponse,
    sse::{self, KeepAlive, Sse},
};
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::sync::{broadcast, watch};

/// A listener that falls this far behind is cut off, and must read the rest from /v1/events.
const BACKLOG_MAX: usize = 4096;

/// `None` says that events may have been missed, or that the server is stopping.
type News = Option<Arc<Event>>;

pub(super) struct Watcher {
    news: broadcast::Sender<News>,
    following: watch::Receiver<bool>,
}

impl Watcher {
    pub fn start(stores: &Arc<Stores>, shutdown: &Shutdown) -> Self {
        let (news, (is_following, following)) = (broadcast::Sender::new(BACKLOG_MAX), watch::channel(false));
        let (own, stores, shutdown) = (news.clone(), stores.clone(), shutdown.clone());
        threads::spawn("follower", move || {
            while shutdown.pause(Duration::from_millis(20)) {
                let follow = || {
                    let mut follower = Follower::start(&stores)?;
                    is_following.send_replace(true);
                    while own.receiver_count() > 0 && !shutdown.requested() {
                        follower.poll()?.into_iter().for_each(|event| drop(own.send(Some(Arc::new(event)))));
                    }
                    Ok::<_, Error>(())
                };
                if own.receiver_count() > 0 {
                    drop(
                        follow()
                            .inspect_err(|error| tracing::warn!("{error}"))
                            .inspect_err(|_| _ = shutdown.pause(Duration::from_secs(1))),
                    );
                    is_following.send_replace(false);
                    drop(own.send(None));
                }
            }
        });
        Self { news, following }
    }

    /// Gives the events that are recorded from its return on.
    pub async fn listen(&self) -> Result<broadcast::Receiver<News>, Problem> {
        let (news, mut following) = (self.news.subscribe(), self.following.clone());
        match tokio::time::timeout(Duration::from_secs(10), following.wait_for(|following| *following)).await {
            Ok(Ok(_)) => Ok(news),
            _ => Err(Error::failed("the log cannot be followed just now; try again").public().into()),
        }
    }
}

pub(super) async fn stream(request: Request) -> Reply {
    let state = (request.selection(&[])?, request.app.watcher.listen().await?, request);
    let events = futures::stream::unfold(state, async |(selection, mut news, request)| {
        loop {
            let event = news.recv().await.ok()??;
            if selection.tenant.as_ref().is_none_or(|tenant| *tenant == event.tenant) && selection.takes(&*event) {
                // A stream can outlive its token.
                let secret = request.head.headers.get("authorization")?.to_str().ok()?.split_once(' ')?.1;
                request.app.tokens.check(secret.trim()).ok()??;
                return Some((
                    Ok::<_, Infallible>(sse::Event::default().id(&event.id).data(event_json::line(&*event))),
                    (selection, news, request),
                ));
            }
        }
    });
    let opening = futures::stream::once(async { Ok(sse::Event::default().comment("following")) });
    Ok(Sse::new(futures::StreamExt::chain(opening, events)).keep_alive(KeepAlive::default()).into_response())
}
