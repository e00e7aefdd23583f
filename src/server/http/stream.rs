//! The route that streams new events, as server-sent events.

use super::{admission::authenticate, reply::Reply, request::Request, watcher::Subscriber};
use crate::domain::event::Event;
use crate::encoding::event_json;
use crate::jobs::query::selection::Selection;
use axum::response::{
    IntoResponse,
    sse::{self, KeepAlive, Sse},
};
use futures::{StreamExt, stream};
use std::convert::Infallible;

pub(super) async fn events(request: Request) -> Reply {
    let selection = request.selection(&[])?;
    let subscriber = request.app.watcher.subscribe().await?;
    let live = LiveEvents { selection, subscriber, request };
    // The opening comment tells the client that it will get every event from here on.
    let opening = stream::iter([sse::Event::default().comment("following")]);
    let events = stream::unfold(live, async |mut live| {
        let message = live.next().await?;
        Some((message, live))
    });
    let messages = opening.chain(events).map(Ok::<_, Infallible>);
    Ok(Sse::new(messages).keep_alive(KeepAlive::default()).into_response())
}

struct LiveEvents {
    selection: Selection,
    subscriber: Subscriber,
    /// The stream keeps the request for its token, and so that it holds its concurrency permit until it ends.
    request: Request,
}

impl LiveEvents {
    /// Waits for the next selected event. `None` ends the stream.
    async fn next(&mut self) -> Option<sse::Event> {
        loop {
            let event = self.subscriber.next().await?;
            if !self.is_selected(&event) {
                continue;
            }
            // A token can expire or be revoked while its stream is open.
            if authenticate(&self.request.app, &self.request.head).await.is_err() {
                return None;
            }
            return Some(sse::Event::default().id(&event.id).data(event_json::line(&*event)));
        }
    }

    fn is_selected(&self, event: &Event) -> bool {
        let is_of_tenant = self.selection.tenant.as_ref().is_none_or(|tenant| *tenant == event.tenant);
        is_of_tenant && self.selection.takes(event)
    }
}
