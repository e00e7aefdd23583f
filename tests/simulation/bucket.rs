//! An object store that fails before or after it has done the work.

use async_trait::async_trait;
use futures::{StreamExt, stream::BoxStream};
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, memory::InMemory, path::Path,
};
use precedent::{domain::digest::Digest, storage::lock};
use std::sync::{Arc, Mutex};

/// Runs before each call, and says whether the caller is still alive to make it.
type BeforeCall = Box<dyn Fn() -> bool + Send + Sync>;

#[derive(Default)]
pub struct Bucket {
    objects: Arc<InMemory>,
    before_call: Option<BeforeCall>,
    /// A number for this step, and the chance that a call fails in it.
    pub weather: Mutex<(u64, f32)>,
    pub unacknowledged: Mutex<u64>,
}

impl Bucket {
    /// Another client of the same objects.
    pub fn client(&self, before_call: BeforeCall) -> Self {
        Self { objects: self.objects.clone(), before_call: Some(before_call), ..Self::default() }
    }

    /// Readers call from several threads, so a fault hangs on the call alone, never on the order of calls.
    fn may_fail(&self, what: &str, name: Option<&Path>) -> Result<()> {
        let (step, trouble) = *lock(&self.weather);
        let is_dead = self.before_call.as_ref().is_some_and(|before_call| !before_call());
        if is_dead || f32::from(Digest::of(format!("{step} {what} {name:?}")).0[0]) < trouble * 256.0 {
            return Err(Error::Generic { store: "simulated", source: format!("{what} failed").into() });
        }
        Ok(())
    }
}

impl std::fmt::Display for Bucket {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        std::fmt::Display::fmt(&self.objects, out)
    }
}

impl std::fmt::Debug for Bucket {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        std::fmt::Debug::fmt(&self.objects, out)
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn put_opts(&self, name: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.may_fail("put", Some(name))?;
        let put = self.objects.put_opts(name, payload, options).await?;
        self.may_fail("acknowledgement", Some(name)).inspect_err(|_| *lock(&self.unacknowledged) += 1).map(|()| put)
    }

    async fn put_multipart_opts(&self, name: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(name, options).await
    }

    async fn get_opts(&self, name: &Path, options: GetOptions) -> Result<GetResult> {
        self.may_fail("get", Some(name))?;
        self.objects.get_opts(name, options).await
    }

    fn delete_stream(&self, names: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        match self.may_fail("delete", None) {
            Ok(()) => self.objects.delete_stream(names),
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        match self.may_fail("list", prefix) {
            Ok(()) => self.objects.list(prefix),
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.may_fail("list", prefix)?;
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}
