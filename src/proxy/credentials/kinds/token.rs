//! A key or a token that goes, as it is, in a header or a query.

use std::sync::Arc;

use super::{Caller, Claim, Fallible, Kind, Parts};
use crate::config::{CredentialSpec, Role};
use crate::http::Head;
use crate::policy::Refusal;
use crate::proxy::credentials::alias::Aliases;
use crate::proxy::credentials::keys::{Keys, Slot};
use crate::proxy::credentials::store::{self, Contents, Store};
use crate::proxy::credentials::substitutions::Substitutions;

pub(super) struct Token {
    spec: Arc<CredentialSpec>,
    aliases: Arc<Aliases>,
    store: Arc<Store>,
}

struct Swap(Arc<Store>, Vec<Slot>);

impl Token {
    pub(super) fn new(parts: &Parts<'_>) -> anyhow::Result<Self> {
        Ok(Self {
            spec: parts.spec.clone(),
            aliases: parts.aliases.clone(),
            store: Arc::new(store::open(parts.spec, parts.aliases)?),
        })
    }
}

impl Kind for Token {
    fn load(&self) -> Fallible<'_, ()> {
        Box::pin(async { self.store.current().await.map(drop) })
    }

    fn contents(&self) -> Option<Arc<Contents>> {
        self.store.latest()
    }

    fn recognise(&self, keys: &mut Keys<'_>) -> Result<Option<Box<dyn Claim>>, Refusal> {
        let slots = keys.take_alias(&self.spec, self.aliases.main())?;
        Ok((!slots.is_empty()).then(|| Box::new(Swap(self.store.clone(), slots)) as _))
    }
}

impl Claim for Swap {
    fn apply<'a>(
        self: Box<Self>,
        _: &'a Head,
        _: &'a dyn Caller,
        changes: &'a mut Substitutions,
    ) -> Fallible<'a, ()> {
        Box::pin(async move {
            let key = self.0.current().await?.get(Role::Secret)?;
            (self.1.into_iter()).try_for_each(|slot| changes.fill(slot, &key))
        })
    }
}
