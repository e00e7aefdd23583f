//! Serves the MCP tools over HTTP or the standard streams.

use super::{calls, tools};
use crate::domain::{Context, Error, Result, Tenant};
use crate::jobs::{Stores, ops::tokens::Token};
use crate::storage::runtime;
use axum::http::request::Parts;
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
    transport::{
        stdio,
        streamable_http_server::{
            StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
        },
    },
};
use serde_json::json;
use std::sync::Arc;
use tokio::task::spawn_blocking;

#[derive(Clone)]
pub struct Tools {
    stores: Arc<Stores>,
    /// On the standard streams, the only tenant to show. Over HTTP, each request's token decides.
    tenant: Option<Tenant>,
}

pub(crate) type HttpService = StreamableHttpService<Tools, NeverSessionManager>;

/// The service behind `POST /mcp`. It expects the caller's `Token` among each request's extensions.
pub(crate) fn http_service(stores: &Arc<Stores>) -> HttpService {
    // The API has already checked the token and the origin, so lists of allowed hosts and origins would add nothing.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts()
        .disable_allowed_origins();
    let tools = Tools { stores: stores.clone(), tenant: None };
    StreamableHttpService::new(move || Ok(tools.clone()), Arc::default(), config)
}

/// Serves one client on the standard streams, until it leaves.
pub fn serve_streams(stores: Arc<Stores>, tenant: Option<Tenant>) -> Result<()> {
    let tools = Tools { stores, tenant };
    runtime().block_on(async {
        let running = tools.serve(stdio()).await.or_failed("the MCP client did not start a conversation")?;
        running.waiting().await.or_failed("the MCP conversation broke off")?;
        Ok(())
    })
}

struct Caller {
    /// The only tenant that the caller may see.
    tenant: Option<Tenant>,
    /// Whether the caller may read an error's whole message, which may name a bucket, a broker or a path.
    is_operator: bool,
}

impl Tools {
    fn caller(&self, context: &RequestContext<RoleServer>) -> Caller {
        let http_head = context.extensions.get::<Parts>();
        match http_head.and_then(|head| head.extensions.get::<Token>()) {
            Some(token) => Caller { tenant: token.tenant.clone(), is_operator: token.is_operator() },
            None => Caller { tenant: self.tenant.clone(), is_operator: self.tenant.is_none() },
        }
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().build();
        ServerConfig::new(capabilities).with_server_info(Implementation::new("precedent", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::all()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = tools::all().into_iter().find(|tool| tool.name == request.name) else {
            return Err(ErrorData::invalid_params("there is no such tool", None));
        };
        let Caller { tenant, is_operator } = self.caller(&context);
        let stores = self.stores.clone();
        let arguments = request.arguments.unwrap_or_default();
        let task = spawn_blocking(move || calls::run(&stores, tenant.as_ref(), &tool, arguments));
        let outcome = task.await.map_err(|_| ErrorData::internal_error("an internal fault ended the call", None))?;
        let result = match outcome {
            Ok(answer) => success(answer),
            Err(error) if is_operator => failure(error.to_string()),
            Err(error) => public_failure(&error),
        };
        Ok(CallToolResponse::Complete(result))
    }
}

/// Gives the answer twice. The structured content may round a long number, but the text keeps its digits.
fn success(answer: String) -> CallToolResult {
    let structured = serde_json::from_str(&answer).unwrap_or_else(|_| json!({}));
    let mut result = CallToolResult::structured(structured);
    result.content = vec![ContentBlock::text(answer)];
    result
}

fn failure(message: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(message)])
}

/// Tells the caller only the public part of an error, and logs the error if that leaves something out.
fn public_failure(error: &Error) -> CallToolResult {
    let message = error.public_message();
    if message != error.to_string() {
        tracing::warn!("{error}");
    }
    failure(message)
}
