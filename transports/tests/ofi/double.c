/* A libfabric whose providers ask for what verbs, efa and cxi ask for, and abort on any breach.
 *
 * It stands in for fi_getinfo and fi_fabric, and links against the real library for the rest. All endpoints live in
 * one process, and one thread uses them. Operations take effect late and newest first, queues are short, and a
 * context is the provider's until its completion is read. */
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define REQUIRE(rule) ((rule) ? (void)0 : (fprintf(stderr, "libfabric double, line %d: %s\n", __LINE__, #rule), abort()))
#define NEW(type) ((type *)calloc(1, sizeof(type)))
#define BASIC (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define ALL (FI_MSG | FI_RMA | FI_ATOMIC)
enum { DEPTH = 8, LONGEST = 4096, HELD = 4096 };

static const struct provider {
    const char *name, *network;
    uint64_t caps, mode;
    int mr_mode;
    size_t iov_limit;
    bool completes_early, no_delivery, no_xor;
} providers[] = {
    {"verbs;ofi_rxm", "ib", ALL, 0, BASIC, 4, .completes_early = true},
    {"efa", "efa-direct", FI_MSG | FI_RMA, FI_CONTEXT2, BASIC, .iov_limit = 1},
    {"efa", "efa", ALL, FI_CONTEXT2, BASIC, .iov_limit = 4},
    {"cxi", "cxi", ALL, 0, FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY, .iov_limit = 1},
    {"own_keys", "x", ALL, FI_CONTEXT, FI_MR_ENDPOINT | FI_MR_LOCAL, .iov_limit = 2},
    {"no_rma", "x", .caps = FI_MSG},
    {"no_atomics", "x", .caps = FI_MSG | FI_RMA},
    {"no_xor", "x", ALL, .no_xor = true},
    {"no_delivery", "x", ALL, .no_delivery = true},
    {"prefix", "x", ALL, .mode = FI_MSG_PREFIX},
    {"raw_keys", "x", ALL, .mr_mode = FI_MR_RAW},
};

struct mr { struct fid_mr fid; struct domain *domain; struct mr *next; char *start; size_t len; uint64_t access, key; struct ep *ep; bool enabled; };
struct domain { struct fid_domain fid; const struct provider *is; struct mr *regions; int children; };
struct av { struct fid_av fid; struct domain *domain; struct ep *table[16]; size_t count; };
struct cq { struct fid_cq fid; struct domain *domain; struct ep *ep; struct fi_cq_msg_entry done[2 * DEPTH]; size_t count, reads; };
struct op { uint64_t kind, flags; void *context; struct ep *to; struct iovec local[4]; size_t parts, len; char *remote, *compare, *result; enum fi_op op; };
struct ep {
    struct fid_ep fid; struct domain *domain; struct av *av; struct cq *cq; bool enabled;
    struct op posted[DEPTH], receives[DEPTH], unplaced[HELD];
    size_t n_posted, n_receives, n_unplaced, sending, receiving, calls;
};

static bool asks(struct domain *domain, int mode) { return domain->is->mr_mode & mode; }

static int close_any(struct fid *fid) {
    if (fid->fclass == FI_CLASS_DOMAIN) {
        REQUIRE(((struct domain *)fid)->children == 0 && !((struct domain *)fid)->regions);
    } else if (fid->fclass == FI_CLASS_MR) {
        struct mr *mr = (struct mr *)fid, **link = &mr->domain->regions;
        while (*link != mr) link = &(*link)->next;
        *link = mr->next;
    } else if (fid->fclass == FI_CLASS_EP) {
        struct ep *ep = (struct ep *)fid;
        for (struct mr *mr = ep->domain->regions; mr; mr = mr->next) REQUIRE(mr->ep != ep);
        ep->cq->ep = NULL;
        ep->domain->children--;
    } else if (fid->fclass == FI_CLASS_CQ) {
        REQUIRE(!((struct cq *)fid)->ep);
        ((struct cq *)fid)->domain->children--;
    } else if (fid->fclass == FI_CLASS_AV) {
        REQUIRE(--((struct av *)fid)->domain->children == 0);
    }
    free(fid);
    return 0;
}

static int bind_any(struct fid *fid, struct fid *to, uint64_t flags) {
    struct ep *ep = (struct ep *)fid;
    if (fid->fclass == FI_CLASS_MR) {
        REQUIRE(asks(((struct mr *)fid)->domain, FI_MR_ENDPOINT) && to->fclass == FI_CLASS_EP && ((struct ep *)to)->enabled);
        ((struct mr *)fid)->ep = (struct ep *)to;
    } else if (to->fclass == FI_CLASS_AV) {
        ep->av = (struct av *)to;
    } else {
        REQUIRE(flags == (FI_SEND | FI_RECV));
        ep->cq = (struct cq *)to;
        ep->cq->ep = ep;
    }
    return 0;
}

static void enable_mr(struct mr *mr) { mr->enabled = true, mr->fid.key = mr->key, mr->fid.mem_desc = mr; }

static int control_any(struct fid *fid, int command, void *) {
    REQUIRE(command == FI_ENABLE);
    if (fid->fclass == FI_CLASS_MR) {
        REQUIRE(((struct mr *)fid)->ep);
        enable_mr((struct mr *)fid);
    } else {
        REQUIRE(((struct ep *)fid)->av && ((struct ep *)fid)->cq);
        ((struct ep *)fid)->enabled = true;
    }
    return 0;
}

static struct fi_ops any_ops = {.size = sizeof any_ops, .close = close_any, .bind = bind_any, .control = control_any};
#define FID(class) {.fclass = class, .ops = &any_ops}

static int reg(struct fid *fid, const void *start, size_t len, uint64_t access, uint64_t offset, uint64_t key,
               uint64_t, struct fid_mr **out, void *) {
    struct domain *domain = (struct domain *)fid;
    REQUIRE(offset == 0 && len > 0);
    /* Pinning for writes fails on read-only memory. The kernel tells, if asked to store a byte. */
    if (access & (FI_READ | FI_RECV | FI_REMOTE_WRITE)) {
        char first = *(const char *)start;
        if (getrandom((void *)start, 1, 0) < 0) return -FI_EFAULT;
        *(char *)start = first;
    }
    if (asks(domain, FI_MR_PROV_KEY)) key = (uint64_t)random() << 32 | random();
    else if (key > UINT32_MAX) return -FI_EKEYREJECTED;
    for (struct mr *other = domain->regions; other; other = other->next)
        if (other->key == key) return -FI_ENOKEY;
    struct mr *mr = NEW(struct mr);
    *mr = (struct mr){{FID(FI_CLASS_MR), NULL, FI_KEY_NOTAVAIL}, domain, domain->regions, (char *)start, len, access, .key = key};
    if (!asks(domain, FI_MR_ENDPOINT)) enable_mr(mr);
    *out = &(domain->regions = mr)->fid;
    return 0;
}

static char *inside(struct mr *mr, char *start, size_t len, uint64_t access) {
    REQUIRE(mr && mr->enabled && (mr->access & access) == access);
    REQUIRE(start >= mr->start && start + len <= mr->start + mr->len);
    return start;
}

static char *local(struct ep *ep, void *start, size_t len, void *desc, uint64_t access) {
    struct mr *mr = ep->domain->regions;
    while (mr && mr != desc) mr = mr->next;
    return desc || asks(ep->domain, FI_MR_LOCAL) ? inside(mr, start, len, access) : start;
}

static char *remote(struct ep *to, uint64_t address, size_t len, uint64_t key, uint64_t access) {
    struct mr *mr = to->domain->regions;
    while (mr && mr->key != key) mr = mr->next;
    REQUIRE(mr);
    return inside(mr, asks(to->domain, FI_MR_VIRT_ADDR) ? (char *)address : mr->start + address, len, access);
}

static struct op describe(struct ep *ep, uint64_t kind, const struct iovec *iov, void **desc, size_t parts, fi_addr_t to, void *context) {
    REQUIRE(parts <= ep->domain->is->iov_limit && (kind == FI_RECV || to < ep->av->count));
    struct op op = {.kind = kind, .context = context, .to = kind == FI_RECV ? NULL : ep->av->table[to], .parts = parts};
    for (size_t i = 0; i < parts; i++) {
        local(ep, iov[i].iov_base, iov[i].iov_len, desc ? desc[i] : NULL, kind == FI_ATOMIC ? FI_WRITE : kind);
        op.len += (op.local[i] = iov[i]).iov_len;
    }
    REQUIRE(op.len <= LONGEST);
    return op;
}

/* Fills a context, so that its reuse or its move shows. */
static void claim(void *context) {
    REQUIRE(((struct fi_context2 *)context)->internal[7] != context);
    for (int i = 0; i < 8; i++) ((struct fi_context2 *)context)->internal[i] = context;
}

static ssize_t post(struct ep *ep, struct op op, uint64_t flags) {
    REQUIRE(flags & FI_COMPLETION);
    if (ep->sending == DEPTH || ++ep->calls % 5 == 0) return -FI_EAGAIN;
    claim(op.context);
    op.flags = flags;
    ep->sending++, ep->posted[ep->n_posted++] = op;
    return 0;
}

static ssize_t receive(struct fid_ep *fid, void *start, size_t len, void *desc, fi_addr_t, void *context) {
    struct ep *ep = (struct ep *)fid;
    if (ep->receiving == DEPTH || ++ep->calls % 5 == 0) return -FI_EAGAIN;
    claim(context);
    ep->receiving++, ep->receives[ep->n_receives++] = describe(ep, FI_RECV, &(struct iovec){start, len}, &desc, 1, 0, context);
    return 0;
}

static ssize_t send_message(struct fid_ep *fid, const struct fi_msg *m, uint64_t flags) {
    struct ep *ep = (struct ep *)fid;
    return post(ep, describe(ep, FI_SEND, m->msg_iov, m->desc, m->iov_count, m->addr, m->context), flags);
}

static ssize_t transfer(struct ep *ep, uint64_t kind, const struct fi_msg_rma *m, uint64_t flags) {
    struct op op = describe(ep, kind, m->msg_iov, m->desc, m->iov_count, m->addr, m->context);
    REQUIRE(m->iov_count == 1 && m->rma_iov_count == 1 && m->rma_iov->len == op.len);
    op.remote = remote(op.to, m->rma_iov->addr, op.len, m->rma_iov->key, kind == FI_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE);
    return post(ep, op, flags);
}
static ssize_t rma_read(struct fid_ep *fid, const struct fi_msg_rma *m, uint64_t flags) { return transfer((struct ep *)fid, FI_READ, m, flags); }
static ssize_t rma_write(struct fid_ep *fid, const struct fi_msg_rma *m, uint64_t flags) { return transfer((struct ep *)fid, FI_WRITE, m, flags); }

static ssize_t compare_atomic(struct fid_ep *fid, const struct fi_msg_atomic *m, const struct fi_ioc *compare, void **compare_desc,
                              size_t, struct fi_ioc *result, void **result_desc, size_t, uint64_t flags) {
    struct ep *ep = (struct ep *)fid;
    size_t width = m->datatype == FI_UINT32 ? 4 : 8;
    struct op op = describe(ep, FI_ATOMIC, &(struct iovec){m->msg_iov->addr, width}, m->desc, 1, m->addr, m->context);
    REQUIRE((m->op == FI_CSWAP) == (compare != NULL) && m->rma_iov->count == 1);
    op.op = m->op;
    op.remote = remote(op.to, m->rma_iov->addr, width, m->rma_iov->key, FI_REMOTE_READ | FI_REMOTE_WRITE);
    op.result = local(ep, result->addr, width, *result_desc, FI_READ);
    op.compare = compare ? local(ep, compare->addr, width, *compare_desc, FI_WRITE) : NULL;
    return post(ep, op, flags);
}
static ssize_t fetch_atomic(struct fid_ep *fid, const struct fi_msg_atomic *m, struct fi_ioc *result, void **desc, size_t count, uint64_t flags) {
    return compare_atomic(fid, m, NULL, NULL, 0, result, desc, count, flags);
}

static void apply_atomic(struct op *op) {
    uint64_t old = 0, value = 0;
    memcpy(&old, op->remote, op->len), memcpy(&value, op->local[0].iov_base, op->len);
    if (op->op == FI_SUM) value += old;
    else if (op->op == FI_BAND) value &= old;
    else if (op->op == FI_BOR) value |= old;
    else if (op->op == FI_BXOR) value ^= old;
    else if (op->op == FI_CSWAP && memcmp(op->compare, &old, op->len)) value = old;
    memcpy(op->remote, &value, op->len), memcpy(op->result, &old, op->len);
}

static void complete(struct ep *ep, struct op *op, size_t len) {
    ep->cq->done[ep->cq->count++] = (struct fi_cq_msg_entry){op->context, op->kind, len};
}

/* A write that was reported before its delivery is placed only when a read follows it. */
static bool perform(struct ep *ep, struct op *op) {
    struct ep *to = op->to;
    if (op->kind == FI_SEND) {
        if (to->n_receives == 0) return false;
        struct op *into = &to->receives[--to->n_receives];
        REQUIRE(op->len <= into->len);
        char *end = into->local[0].iov_base;
        for (size_t i = 0; i < op->parts; i++) end = mempcpy(end, op->local[i].iov_base, op->local[i].iov_len);
        complete(to, into, op->len);
    } else if (op->kind == FI_WRITE && (ep->domain->is->completes_early || !(op->flags & FI_DELIVERY_COMPLETE))) {
        REQUIRE(to->n_unplaced < HELD);
        op->result = memcpy(malloc(op->len), op->local[0].iov_base, op->len);
        to->unplaced[to->n_unplaced++] = *op;
    } else if (op->kind == FI_WRITE) {
        memcpy(op->remote, op->local[0].iov_base, op->len);
    } else if (op->kind == FI_READ) {
        for (struct op *write = to->unplaced; to->n_unplaced > 0; write++, to->n_unplaced--)
            memcpy(write->remote, write->result, write->len), free(write->result);
        memcpy(op->local[0].iov_base, op->remote, op->len);
    } else {
        apply_atomic(op);
    }
    complete(ep, op, 0);
    return true;
}

static ssize_t cq_read(struct fid_cq *fid, void *out, size_t room) {
    struct cq *cq = (struct cq *)fid;
    struct ep *ep = cq->ep;
    if (++cq->reads % 3 == 0 && ep->n_posted > 0 && perform(ep, &ep->posted[ep->n_posted - 1])) ep->n_posted--;
    size_t count = 0;
    for (; count < room && cq->count > 0; count++) {
        struct fi_cq_msg_entry entry = ((struct fi_cq_msg_entry *)out)[count] = cq->done[--cq->count];
        struct fi_context2 *context = entry.op_context;
        for (int i = 0; i < 8; i++) REQUIRE(context->internal[i] == context);
        context->internal[7] = NULL;
        --*(entry.flags == FI_RECV ? &ep->receiving : &ep->sending);
    }
    return count ? (ssize_t)count : -FI_EAGAIN;
}

static int getname(struct fid *fid, void *name, size_t *len) { return memcpy(name, &fid, *len = sizeof fid), 0; }

static int av_insert(struct fid_av *fid, const void *name, size_t count, fi_addr_t *out, uint64_t, void *) {
    struct av *av = (struct av *)fid;
    REQUIRE(count == 1 && av->count < 16);
    av->table[*out = av->count++] = *(struct ep *const *)name;
    return 1;
}

static int av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **out, void *) {
    static struct fi_ops_av ops = {.size = sizeof ops, .insert = av_insert};
    REQUIRE(attr->type == FI_AV_TABLE);
    struct av *av = NEW(struct av);
    av->fid = (struct fid_av){FID(FI_CLASS_AV), &ops};
    (av->domain = (struct domain *)domain)->children++;
    return *out = &av->fid, 0;
}

static int cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out, void *) {
    static struct fi_ops_cq ops = {.size = sizeof ops, .read = cq_read};
    if (attr->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
    REQUIRE(attr->format == FI_CQ_FORMAT_MSG && attr->size >= 2 * DEPTH);
    struct cq *cq = NEW(struct cq);
    cq->fid = (struct fid_cq){FID(FI_CLASS_CQ), &ops};
    (cq->domain = (struct domain *)domain)->children++;
    return *out = &cq->fid, 0;
}

static int ep_open(struct fid_domain *domain, struct fi_info *, struct fid_ep **out, void *) {
    static struct fi_ops_cm cm = {.size = sizeof cm, .getname = getname};
    static struct fi_ops_msg msg = {.size = sizeof msg, .recv = receive, .sendmsg = send_message};
    static struct fi_ops_rma rma = {.size = sizeof rma, .readmsg = rma_read, .writemsg = rma_write};
    static struct fi_ops_atomic atomic = {.size = sizeof atomic, .readwritemsg = fetch_atomic, .compwritemsg = compare_atomic};
    struct ep *ep = NEW(struct ep);
    ep->fid = (struct fid_ep){FID(FI_CLASS_EP), .cm = &cm, .msg = &msg, .rma = &rma, .atomic = &atomic};
    (ep->domain = (struct domain *)domain)->children++;
    return *out = &ep->fid, 0;
}

static int query_atomic(struct fid_domain *domain, enum fi_datatype, enum fi_op op, struct fi_atomic_attr *attr, uint64_t flags) {
    REQUIRE(flags == (op == FI_CSWAP ? FI_COMPARE_ATOMIC : FI_FETCH_ATOMIC));
    attr->count = 1;
    return op == FI_BXOR && ((struct domain *)domain)->is->no_xor ? -FI_EOPNOTSUPP : 0;
}

static int domain_open(struct fid_fabric *, struct fi_info *info, struct fid_domain **out, void *) {
    static struct fi_ops_domain ops = {.size = sizeof ops, .av_open = av_open, .cq_open = cq_open, .endpoint = ep_open, .query_atomic = query_atomic};
    static struct fi_ops_mr mr = {.size = sizeof mr, .reg = reg};
    REQUIRE(strcmp(info->fabric_attr->name, "efa-direct") != 0);
    struct domain *domain = NEW(struct domain);
    *domain = (struct domain){{FID(FI_CLASS_DOMAIN), &ops, &mr}, .is = &providers[info->fabric_attr->prov_version]};
    return *out = &domain->fid, 0;
}

int double_fabric(struct fi_fabric_attr *, struct fid_fabric **out, void *) {
    static struct fi_ops_fabric ops = {.size = sizeof ops, .domain = domain_open};
    *(*out = NEW(struct fid_fabric)) = (struct fid_fabric){FID(FI_CLASS_FABRIC), .ops = &ops};
    return 0;
}

int double_getinfo(uint32_t, const char *, const char *, uint64_t, const struct fi_info *hints, struct fi_info **out) {
    struct fi_info **end = out;
    for (size_t i = 0; i < sizeof providers / sizeof *providers; i++) {
        const struct provider *is = &providers[i];
        const char *wanted = hints->fabric_attr->prov_name;
        if ((wanted && strcmp(wanted, is->name)) || hints->caps & ~is->caps || is->mode & ~hints->mode ||
            is->mr_mode & ~hints->domain_attr->mr_mode || (is->no_delivery && hints->tx_attr->op_flags & FI_DELIVERY_COMPLETE))
            continue;
        struct fi_info *info = *end = fi_allocinfo();
        end = &info->next;
        info->caps = is->caps, info->mode = is->mode;
        *info->tx_attr = (struct fi_tx_attr){.size = DEPTH, .iov_limit = is->iov_limit};
        *info->rx_attr = (struct fi_rx_attr){.size = DEPTH};
        *info->ep_attr = (struct fi_ep_attr){.type = FI_EP_RDM, .max_msg_size = LONGEST};
        *info->domain_attr = (struct fi_domain_attr){.name = strdup("nic0"), .mr_mode = is->mr_mode, .mr_key_size = asks(&(struct domain){.is = is}, FI_MR_PROV_KEY) ? 8 : 4};
        *info->fabric_attr = (struct fi_fabric_attr){.name = strdup(is->network), .prov_name = strdup(is->name), .prov_version = i};
    }
    return end == out ? -FI_ENODATA : 0;
}

__asm__(".symver double_getinfo, fi_getinfo@@FABRIC_1.3; .symver double_fabric, fi_fabric@@FABRIC_1.1");
