/* SPDX-License-Identifier: MIT */

/* Requests that take a card out of use, and into use again. The keeper remembers which are. */

#include "daemon/front/devices.h"
#include "daemon/front/handlers.h"

DEFINE_DECODER(msg_text);

/* It need not be open, or even known: the keeper looks for new cards when one is enabled. */
static int name_card(struct request *request, struct hal_name *ret, struct error *error) {
        const char *identity, *text = ((const struct msg_text *)request->arguments)->value;
        struct device *device;
        int r;

        if (hal_name_split_identity(text, &identity) < 0)
                return hal_name_parse(text, ret, error);
        r = device_find_by_identity(request->model, text, &device, error);
        if (r >= 0)
                *ret = device->hal_name;
        return r;
}

static int switch_card(struct request *request, bool is_on, struct error *error) {
        const struct model *model = request->model;
        char name[HAL_NAME_MAX];
        struct hal_name card;
        int r;

        r = session_check_administrator(model, request->session, "drain and enable cards", error);
        if (r < 0)
                return r;
        if (!request->server->keeper.has_drivers)
                return fail(error, -EOPNOTSUPP, "%s", request->server->keeper.problem);
        r = name_card(request, &card, error);
        if (r < 0)
                return r;
        hal_name_format(card, name);
        if (is_on && config_for_device(model->config, card).enable == SWITCH_OFF)
                return fail(error, -EPERM, "%s has Enable=no in shmd.conf: change that, and reload",
                            name);

        wire_put(request_out(request), msg_text, name);
        return request_ask_keeper(
                request,
                KEEPER_PACKET(request->server, KEEPER_SWITCH, keeper_switch, name, .is_on = is_on),
                request_continue_on_answer, 0, error);
}

static int reply_drain(struct request *request, struct error *error) {
        return switch_card(request, false, error);
}

static int reply_enable(struct request *request, struct error *error) {
        return switch_card(request, true, error);
}

const struct request_type card_requests[] = {
        { PACKET_DRAIN, "drain a card", &msg_text_decoder, NULL, reply_drain, NO_RECEIPT },
        { PACKET_ENABLE, "enable a card", &msg_text_decoder, NULL, reply_enable, NO_RECEIPT },
        {},
};
