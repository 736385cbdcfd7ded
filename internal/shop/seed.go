package shop

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"
)

func seedDictionary(ctx context.Context, db *DB, tx *sql.Tx) error {
	for i, row := range [][3]string{
		{"用户性别", "sys_user_sex", "男、女、未填写"},
		{"账号状态", "sys_account_status", "正常、冻结、已注销"},
		{"会员等级", "shop_member_level", "普通、白银、黄金"},
		{"商品分类", "shop_product_category", "粮油、调味、零食、饮品"},
		{"计量单位", "shop_unit", "件、袋、瓶、千克"},
		{"订单状态", "shop_order_status", "待付款、待发货、已完成"},
		{"支付方式", "shop_payment_method", "银行卡、余额、货到付款"},
		{"配送方式", "shop_delivery_method", "快递、同城、自提"},
		{"退货原因", "shop_return_reason", "破损、错发、不再需要"},
		{"发票类型", "shop_invoice_type", "个人、单位"},
	} {
		_, err := tx.ExecContext(ctx, db.bind(`INSERT INTO sys_dict_type (`+dictColumns+`) VALUES (?, ?, ?, 0, ?, 'admin', ?, 'admin', ?)`),
			i+1, row[0], row[1], row[2], now(), now())
		if err != nil {
			return err
		}
	}
	return nil
}

func seedShop(ctx context.Context, db *DB, tx *sql.Tx) error {
	start := now()
	end := start.AddDate(10, 0, 0)
	for table, rows := range map[string][][]any{
		"shop_province": {
			{11, "北京 Beijing"}, {12, "天津 Tianjin"}, {13, "河北 Hebei"}, {14, "山西 Shanxi"}, {15, "内蒙古 Inner Mongolia"},
			{21, "辽宁 Liaoning"}, {22, "吉林 Jilin"}, {23, "黑龙江 Heilongjiang"}, {31, "上海 Shanghai"}, {32, "江苏 Jiangsu"},
			{33, "浙江 Zhejiang"}, {34, "安徽 Anhui"}, {35, "福建 Fujian"}, {36, "江西 Jiangxi"}, {37, "山东 Shandong"},
			{41, "河南 Henan"}, {42, "湖北 Hubei"}, {43, "湖南 Hunan"}, {44, "广东 Guangdong"}, {45, "广西 Guangxi"},
			{46, "海南 Hainan"}, {50, "重庆 Chongqing"}, {51, "四川 Sichuan"}, {52, "贵州 Guizhou"}, {53, "云南 Yunnan"},
			{54, "西藏 Tibet"}, {61, "陕西 Shaanxi"}, {62, "甘肃 Gansu"}, {63, "青海 Qinghai"}, {64, "宁夏 Ningxia"},
			{65, "新疆 Xinjiang"},
		},
		"shop_category": {
			{1, 0, 1, "Pantry", 1, true}, {2, 0, 1, "Drinks", 3, true}, {3, 0, 1, "Fresh", 2, true},
			{4, 1, 2, "Staples", 1, true}, {5, 1, 2, "Seasoning", 2, true},
			{6, 2, 2, "Hot drinks", 1, true}, {7, 3, 2, "Produce", 1, true},
			{8, 4, 3, "Rice", 1, true}, {9, 4, 3, "Noodles", 2, true},
			{10, 5, 3, "Spices", 1, true}, {11, 5, 3, "Honey", 2, true},
			{12, 6, 3, "Tea", 1, true}, {13, 6, 3, "Coffee", 2, true},
			{14, 7, 3, "Fruit", 1, true}, {15, 7, 3, "Vegetables", 2, true},
			{16, 0, 1, "Festival", 4, false}, {17, 16, 2, "Mooncakes", 1, true},
		},
		"shop_advert": {
			{1, "banner", "This page is cached, and never stale", "Change anything on the admin page, and watch it change here.", 1, 0, start, end},
			{2, "banner", "Three flash sales are on", "Redis admits the buyers, a queue carries their orders, and the database decides.", 2, 0, start, end},
			{3, "side", "Spring tea has arrived", "Picked this week, in small tins.", 1, 0, start, end},
			{4, "side", "For two minutes only", "This advert came, and will leave, with no write and no job.", 2, 0, start.Add(time.Minute), start.Add(3 * time.Minute)},
			{5, "banner", "Festival boxes", "Switched off until the season begins.", 3, 1, start, end},
		},
		"shop_user": {{1, "admin", "admin"}, {2, "buyer1", "buyer"}, {3, "buyer2", "buyer"}, {4, "buyer3", "buyer"}},
		"shop_product": {
			{1, 12, "Longjing tea, 100 g", "🍵", 3900, true, 10, 0},
			{2, 11, "Acacia honey, 500 g", "🍯", 1990, true, 5, 0},
			{3, 14, "Peaches, box of six", "🍑", 990, true, 2, 0},
			{4, 8, "Short-grain rice, 5 kg", "🍚", 5800, false, 0, 0},
			{5, 9, "Wheat noodles, 1 kg", "🍜", 1280, false, 0, 0},
			{6, 10, "Dried chillies, 200 g", "🌶️", 1550, false, 0, 0},
			{7, 13, "Yunnan coffee, 250 g", "☕️", 6800, false, 0, 0},
			{8, 14, "Mandarins, 2 kg", "🍊", 2200, false, 0, 0},
			{9, 15, "Bok choy, 500 g", "🥬", 450, false, 0, 0},
			{10, 15, "Carrots, 1 kg", "🥕", 650, false, 0, 0},
			{11, 10, "Sea salt, 400 g", "🧂", 600, false, 0, 0},
			{12, 17, "Lotus mooncakes, four", "🥮", 8800, false, 0, 0},
		},
		"shop_restock": {{1, 1, 10}, {2, 2, 5}, {3, 3, 2}},
		"shop_report":  {{0, "", 0, 0, start}},
	} {
		insert := db.bind("INSERT INTO " + table + " VALUES (?" + strings.Repeat(", ?", len(rows[0])-1) + ")")
		for _, row := range rows {
			if _, err := tx.ExecContext(ctx, insert, row...); err != nil {
				return fmt.Errorf("filling %s: %w", table, err)
			}
		}
	}
	return nil
}
