use crate::cli::{Exit, args::Global, output};
use crate::domain::{Result, Tenant, digest::Digest};
use crate::encoding::event_json;
use crate::jobs::{
    decide::{gate::Gate, receipts::Body},
    query::audit,
};
use crate::storage::input::Input;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The decision whose action ran
    id: String,
    #[command(flatten)]
    body: BodyArgs,
    /// How it went, in a word
    #[arg(long, default_value = "ok")]
    status: String,
    #[arg(long)]
    tenant: Option<Tenant>,
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct BodyArgs {
    /// A file with the result, as JSON or text; - is standard input
    file: Option<PathBuf>,
    /// The result itself
    #[arg(long, value_name = "TEXT")]
    result: Option<String>,
    /// Keep only this SHA-256 of the result
    #[arg(long, value_name = "HEX", value_parser = |text: &str| text.trim_start_matches("sha256:").to_lowercase().parse::<Digest>())]
    digest: Option<Digest>,
}

impl BodyArgs {
    pub fn read(self) -> Result<Body> {
        let text = self.file.map(|path| Input::open(&path)?.text(64 << 20)).transpose()?.or(self.result);
        Ok(self.digest.map(Body::Digest).or(text.map(Body::Text)).unwrap_or(Body::None))
    }
}

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    let stores = global.stores()?;
    let decision = audit::find_decision(&stores.trail()?, args.tenant.as_ref(), &args.id)?;
    let event = Gate::new(&stores).receipt(&decision, &args.status, args.body.read()?)?;
    output::print_result(global.json, &event_json::raw(&event), || {
        format!("Recorded the receipt for {} ({}).", decision.id, event.id)
    })
    .map(|()| Exit::Done)
}
